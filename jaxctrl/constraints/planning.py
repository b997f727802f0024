"""How far each node is from each goal, and how likely a text is to get there by chance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.transitions import Transitions
from jaxctrl.core.decoding.automaton import DEAD, NEVER, START

MOST_SPARE = 24
"""With more tokens than this to spare, an entry is wanted as much as with this many. A text may end early."""

_COPYING_CHANCE = 0.02
"""For each token, of writing a given word of the prompt. By its frequency alone, a model that has been asked for
some words would be pushed to list them at once."""

_PLACES_OF_AN_ENTRY = 5
"""In a shape, an entry is wanted as much as if it had to begin within so many tokens."""

_LEAST_LOG_CHANCE = -1e4
_TINY = 1e-300


class Edges(NamedTuple):
    """The distinct transitions, in order of the node that they leave. Each node has at least one."""

    firsts: Int[np.ndarray, "nodes"]
    source: Int[np.ndarray, "edges"]
    target: Int[np.ndarray, "edges"]
    hits: Int[np.ndarray, "edges"]
    log_chance: Float[np.ndarray, "edges"]
    is_planned: Bool[np.ndarray, "edges"]


class Plan(NamedTuple):
    """As in `Automaton`."""

    distances: Int[np.ndarray, "nodes 2 goals"]
    prices: Int[np.ndarray, "goals"]
    chances: Float[np.ndarray, "spare nodes goals"]

    @property
    def fewest_tokens(self) -> int:
        distances = self.distances[START, 0]
        return int(min(distances[:-1] - self.prices[:-1]) + self.prices.sum() if len(distances) > 1 else distances[0])

    def with_copying(self, entries: Sequence[int]) -> Float[np.ndarray, "spare nodes goals"]:
        """The chances, where the model can copy these entries from its prompt."""
        chances = self.chances.copy()
        places = list(entries)
        least = np.log1p(-((1 - _COPYING_CHANCE) ** np.arange(1, len(chances) + 1)))
        chances[..., places] = np.maximum(chances[..., places], least[:, None, None])
        return chances


def plan(
    table: Transitions, entries: int, unigram: Float[np.ndarray, "vocab"], is_sure: Bool[np.ndarray, "vocab"]
) -> Plan:
    """A plan uses only classes with a token that `is_sure` not to be banned."""
    edges = _edges(table, unigram, is_sure)
    facts = table.facts
    pending, may_end, is_wary = (
        np.array([getattr(each, name) for each in facts]) for name in ("pending", "may_end", "is_wary")
    )
    is_spelt = _bits(pending, entries) & ~is_wary[:, None]
    distances = _distances(edges, np.column_stack([is_spelt, may_end]), pending)
    after_entries = distances[is_spelt.any(axis=1) & (distances[:, 1, -1] < NEVER), 1]
    prices = np.maximum(after_entries.max(axis=0, initial=0), np.append(distances[START, 0, :-1], 0))
    burn_in = np.maximum(prices, distances[START, 0])
    chances = _chances(edges, may_end, np.where(burn_in < NEVER, burn_in, 0))
    return Plan(
        distances.astype(np.int32), prices.astype(np.int32), chances.clip(min=_LEAST_LOG_CHANCE).astype(np.float32)
    )


def plan_of_shape(
    table: Transitions,
    first_tokens: Sequence[list[int]],
    unigram: Float[np.ndarray, "vocab"],
    is_sure: Bool[np.ndarray, "vocab"],
) -> Plan:
    """The required entries, which begin with `first_tokens`, are part of its states.

    Only they draw a text on, so that it is not hurried to its end.
    """
    goals = np.array([(each.may_end, each.has_shape) for each in table.facts])
    distances = _distances(_edges(table, unigram, is_sure), goals, np.zeros(len(goals), np.uint32))
    for_entries = distances[:, 0, 0] - distances[:, 0, 1]
    of_all = sum(min(math.log(_PLACES_OF_AN_ENTRY * unigram[tokens].sum()), 0) for tokens in first_tokens)
    chances = (of_all * for_entries / max(for_entries[START], 1)).clip(min=_LEAST_LOG_CHANCE)
    return Plan(distances[..., :1].astype(np.int32), np.zeros(1, np.int32), chances[None, :, None].astype(np.float32))


def _bits(masks: Int[np.ndarray, "count"], entries: int) -> Bool[np.ndarray, "count entries"]:
    return (masks[:, None] >> np.arange(entries)) & 1 == 1


def _edges(table: Transitions, unigram: np.ndarray, is_sure: np.ndarray) -> Edges:
    nodes, classes = table.following.shape
    is_planned = np.bincount(table.classes, np.append(is_sure, True), classes) > 0
    is_alive = table.following != DEAD
    is_alive[:, DEAD] = True
    source, which = np.nonzero(is_alive)
    keys = (source * nodes + table.following[is_alive]) << 32 | table.hits[is_alive]
    distinct, edge = np.unique(keys, return_inverse=True)
    source, target = np.divmod(distinct >> 32, nodes)
    firsts = np.searchsorted(source, np.arange(nodes))
    chances = np.bincount(edge, _moves(table, unigram)[is_alive])
    # Unlike a unigram model, a real one finishes the characters that it begins.
    totals = np.where([each.is_in_character for each in table.facts], np.add.reduceat(chances, firsts), 1)
    log_chance = np.log(chances / totals[source].clip(min=_TINY) + _TINY)
    return Edges(firsts, source, target, distinct & 0xFFFFFFFF, log_chance, np.bincount(edge, is_planned[which]) > 0)


def _moves(table: Transitions, unigram: np.ndarray) -> Float[np.ndarray, "nodes classes"]:
    """The chance of each class. Of a template's text, only the token that closes a blank is left to chance."""
    nodes, classes = table.following.shape
    of_fixed = table.classes[-1]
    chances = np.tile(np.bincount(table.classes[:-1], unigram, classes), (nodes, 1))
    fixed = np.array([each.fixed for each in table.facts])
    has_choice = (table.following != DEAD).sum(axis=1) > 1
    chances[:, of_fixed] = np.where(has_choice & (fixed >= 0), unigram[fixed], 1)
    chances[:, DEAD] = 0
    return chances


def _distances(edges: Edges, is_goal: Bool[np.ndarray, "nodes goals"], pending: np.ndarray) -> np.ndarray:
    def through(usable: np.ndarray, distances: np.ndarray) -> np.ndarray:
        onwards = np.where(usable[:, None], distances[edges.target] + 1, NEVER)
        return np.where(is_goal, 0, np.minimum.reduceat(onwards, edges.firsts).clip(max=NEVER))

    distances = np.where(is_goal, 0, NEVER)
    while not np.array_equal(distances, nearer := through(edges.is_planned, distances)):
        distances = nearer
    completes = edges.hits & pending[edges.source] == pending[edges.source]
    return np.stack([distances, through(edges.is_planned & completes, distances)], axis=1)


def _chances(edges: Edges, may_end: np.ndarray, burn_in: Int[np.ndarray, "goals"]) -> np.ndarray:
    """Of completing each entry, and of reaching an end, within `burn_in` tokens and so many more."""
    goals = len(burn_in)
    is_hit = np.column_stack([_bits(edges.hits, goals - 1), np.zeros(len(edges.hits), bool)])
    is_there = np.column_stack([np.zeros((len(may_end), goals - 1), bool), may_end])
    # An entry takes one more token to complete, which ends its word.
    offsets = burn_in + (np.arange(goals) < goals - 1)
    history = [np.where(is_there, 0.0, -math.inf)]
    for _ in range(offsets.max() + MOST_SPARE):
        onwards = edges.log_chance[:, None] + np.where(is_hit, 0.0, history[-1][edges.target])
        history.append(np.where(is_there, 0.0, np.logaddexp.reduceat(onwards, edges.firsts)))
    stacked = np.stack(history)
    return np.stack(
        [stacked[offset : offset + MOST_SPARE + 1, :, goal] for goal, offset in enumerate(offsets)], axis=-1
    )
