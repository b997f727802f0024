"""What a step must know of a shape's nodes, to keep what the model meant."""

import numpy as np
from jaxtyping import Int

from jaxctrl.constraints.transitions import Transitions
from jaxctrl.constraints.vocabulary import Vocabulary
from jaxctrl.core.decoding.automaton import NEVER, NO_TOKEN, START
from jaxctrl.core.decoding.endings import TokenKind
from jaxctrl.core.decoding.intents import Intents
from jaxctrl.settings import Values

_AMPLE_WORDS = 40
_WORDS_OF_PROSE = 12
_MOST_ROUNDS = 10 * _AMPLE_WORDS
_SHARE_OF_FIXED_TEXT = 0.01
"""Where no more than this share of the tokens bring an end nearer, the pattern is taken to spell the text out."""


def intents_of(
    table: Transitions, distances: Int[np.ndarray, "nodes"], vocabulary: Vocabulary, is_json: bool
) -> Intents:
    """Builds the arrays of a shape, whose nodes are so many tokens from an end."""
    room = np.zeros(len(distances), np.int32) if is_json else _room(table, distances, vocabulary)
    is_prose = room[START] >= _WORDS_OF_PROSE
    arrays: Values = {
        "takes_null": np.array([facts.takes_null for facts in table.facts]),
        "is_whole_json": np.array([facts.is_whole_json for facts in table.facts]),
        "is_prose": is_prose,
        "room": room,
        "closing": _closings(table, distances, vocabulary) if is_prose else np.full(len(room), NO_TOKEN, np.int32),
    }
    return Intents(**arrays)


def _room(table: Transitions, distances: Int[np.ndarray, "nodes"], vocabulary: Vocabulary) -> Int[np.ndarray, "nodes"]:
    """Counts the most tokens that begin with a space on a way to an end, up to an ample number."""
    begins_a_word = (vocabulary.kinds & TokenKind.BEGINS_WITH_SPACE) != 0
    is_spaced = np.bincount(table.classes[:-1], begins_a_word, table.class_count) > 0
    is_alive = distances[table.target] < NEVER
    nodes = len(distances)
    keys = np.unique(((table.source.astype(np.int64) * nodes + table.target) * 2 + is_spaced[table.label])[is_alive])
    source, target = np.divmod(keys // 2, nodes)
    room = np.zeros(nodes, np.int32)
    for _ in range(_MOST_ROUNDS):
        before = room.copy()
        np.maximum.at(room, source, (before[target] + keys % 2).clip(max=_AMPLE_WORDS).astype(np.int32))
        if np.array_equal(room, before):
            break
    return room


def _closings(table: Transitions, distances: Int[np.ndarray, "nodes"], vocabulary: Vocabulary) -> np.ndarray:
    """Returns the commonest token that brings an end nearer, for each node from which fixed text leads there."""
    by_rarity = np.argsort(-vocabulary.unigram, kind="stable")
    labels, ranks = np.unique(table.classes[by_rarity], return_index=True)
    rank_of_class = np.full(table.class_count, len(by_rarity))
    rank_of_class[labels] = ranks

    nearer = np.flatnonzero(distances[table.target] == distances[table.source] - 1)
    sizes = np.bincount(table.classes[:-1], minlength=table.class_count)
    choices = np.bincount(table.source[nearer], sizes[table.label[nearer]], len(distances))
    closing = np.full(len(distances), NO_TOKEN, np.int32)
    most = max(_SHARE_OF_FIXED_TEXT * len(by_rarity), 1)
    for edge in nearer[np.lexsort((rank_of_class[table.label[nearer]], distances[table.source[nearer]]))]:
        node = table.source[edge]
        target = table.target[edge]
        if (
            closing[node] == NO_TOKEN
            and choices[node] <= most
            and (not distances[target] or closing[target] != NO_TOKEN)
        ):
            closing[node] = by_rarity[rank_of_class[table.label[edge]]]
    return closing
