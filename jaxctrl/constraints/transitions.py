"""From a reader of characters to a table over classes of tokens."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxctrl.constraints.readers import FIXED, Facts, Reader
from jaxctrl.constraints.vocabulary import Vocabulary
from jaxctrl.core.decoding.automaton import DEAD
from jaxctrl.errors import require

_MOST_NODES = 20_000
_MOST_CELLS = 2**26
_TOO_LARGE = "The constraint is too large. Require or ban fewer entries, or lower its counts and lengths."


class Transitions(NamedTuple):
    """The actions are the tokens, and then `FIXED`."""

    classes: Int[np.ndarray, "actions"]
    following: Int[np.ndarray, "nodes classes"]
    hits: UInt32[np.ndarray, "nodes classes"]
    facts: list[Facts]


def transitions(reader: Reader, vocabulary: Vocabulary, unusable: Bool[np.ndarray, "vocab"]) -> Transitions:
    """A token's effect is a node and some hits for each node. Few are distinct, so each is worked out once."""
    kinds: dict[Hashable, str] = {}
    standing_in = [kinds.setdefault(reader.kind(character), character) for character in vocabulary.characters]
    alphabet = {character: index for index, character in enumerate([*kinds.values(), FIXED])}
    symbols = np.array([alphabet[character] for character in standing_in])[vocabulary.codes]
    following, hits, facts = _explored(reader, list(alphabet))

    effects: list[np.ndarray] = []
    numbers: dict[bytes, int] = {}

    def number(effect: np.ndarray) -> int:
        if (found := numbers.setdefault(data := effect.tobytes(), len(effects))) == len(effects):
            require(len(effects) * len(facts) <= _MOST_CELLS, _TOO_LARGE)
            effects.append(np.frombuffer(data, np.uint32).reshape(2, -1))
        return found

    nothing = np.zeros(len(facts), np.uint32)
    dead = number(np.stack([nothing, nothing]))
    unchanged = number(np.stack([np.arange(len(facts), dtype=np.uint32), nothing]))
    known: dict[int, int] = {}

    def extended(pair: int) -> int:
        if pair not in known:
            nodes, so_far = effects[pair // len(alphabet)]
            symbol = pair % len(alphabet)
            reached = following[symbol][nodes]
            known[pair] = number(np.stack([reached, (so_far | hits[symbol][nodes]) * (reached != DEAD)]))
        return known[pair]

    effect_of = np.where(unusable | (vocabulary.lengths == 0), dead, unchanged)
    tokens = np.arange(len(effect_of))
    for position in range(vocabulary.lengths.max()):
        tokens = tokens[(vocabulary.lengths[tokens] > position) & (effect_of[tokens] != dead)]
        pairs = effect_of[tokens] * len(alphabet) + symbols[vocabulary.starts[tokens] + position]
        distinct, which = np.unique(pairs, return_inverse=True)
        effect_of[tokens] = np.array([extended(pair) for pair in distinct.tolist()], int)[which]
    last = extended(unchanged * len(alphabet) + alphabet[FIXED])
    used, classes = np.unique([dead, *effect_of.tolist(), last], return_inverse=True)
    table = np.stack([effects[effect] for effect in used], axis=-1)
    return Transitions(classes[1:].astype(np.int32), table[0].astype(np.int32), table[1], facts)


def _explored(reader: Reader, alphabet: Sequence[str]) -> tuple[np.ndarray, np.ndarray, list[Facts]]:
    """For each symbol and node, the next node and the hits. The first two nodes are the dead one and the start."""
    states = [reader.start]
    nodes = {None: DEAD, reader.start: DEAD + 1}
    rows = [[(DEAD, 0)] * len(alphabet)]
    for state in states:
        require(len(states) <= _MOST_NODES, _TOO_LARGE)
        rows.append([])
        for character in alphabet:
            following, hits = reader.read(state, character) or (None, 0)
            if following not in nodes:
                nodes[following] = len(nodes)
                states.append(following)
            rows[-1].append((nodes[following], hits))
    table = np.ascontiguousarray(np.array(rows, np.uint32).T)
    return table[0], table[1], [Facts(), *map(reader.facts, states)]
