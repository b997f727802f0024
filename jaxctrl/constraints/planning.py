"""How far each node is from each goal, and how likely a text is to get there by chance."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.counting import NO_COUNTS
from jaxctrl.constraints.transitions import Transitions
from jaxctrl.core.decoding.automaton import COUNTERS, NEVER, START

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
    """The fields of an `Automaton` that say how far a text is from its goals."""

    distances: Int[np.ndarray, "nodes 2 goals"]
    prices: Int[np.ndarray, "goals"]
    chances: Float[np.ndarray, "spare nodes goals"]
    needs: Int[np.ndarray, "nodes counters"]

    @property
    def fewest_tokens(self) -> int:
        """The length within which a text is sure to be acceptable."""
        distances = self.distances[START, 0]
        return int(min(distances[:-1] - self.prices[:-1]) + self.prices.sum() if len(distances) > 1 else distances[0])

    def with_copying(self, entries: Sequence[int]) -> Float[np.ndarray, "spare nodes goals"]:
        """Returns the chances, where the model can copy these entries from its prompt."""
        chances = self.chances.copy()
        places = list(entries)
        least = np.log1p(-((1 - _COPYING_CHANCE) ** np.arange(1, len(chances) + 1)))
        chances[..., places] = np.maximum(chances[..., places], least[:, None, None])
        return chances


def plan(
    table: Transitions, entries: int, unigram: Float[np.ndarray, "vocab"], is_sure: Bool[np.ndarray, "vocab"]
) -> Plan:
    """Plans for entries and endings. It uses only classes with a token that `is_sure` not to be banned."""
    edges = _edges(table, unigram, is_sure)
    facts = table.facts
    pending, may_end, ends_in_banned_word = (
        np.array([getattr(each, name) for each in facts]) for name in ("pending", "may_end", "ends_in_banned_word")
    )
    is_spelt = _bits(pending, entries) & ~ends_in_banned_word[:, None]
    distances = _distances(edges, np.column_stack([is_spelt, may_end]), pending)
    after_entries = distances[is_spelt.any(axis=1) & (distances[:, 1, -1] < NEVER), 1]
    prices = np.maximum(after_entries.max(axis=0, initial=0), np.append(distances[START, 0, :-1], 0))
    burn_in = np.maximum(prices, distances[START, 0])
    chances = _chances(edges, may_end, np.where(burn_in < NEVER, burn_in, 0))
    return Plan(
        distances.astype(np.int32),
        prices.astype(np.int32),
        chances.clip(min=_LEAST_LOG_CHANCE).astype(np.float32),
        np.zeros((len(facts), COUNTERS), np.int32),
    )


def plan_of_shape(table: Transitions, first_tokens: Sequence[list[int]], unigram: Float[np.ndarray, "vocab"]) -> Plan:
    """Plans for a shape, whose states know of the required entries. Those begin with `first_tokens`.

    Only they draw a text on, so that it is not hurried to its end.
    """
    distances, needs = _thriftiest_paths(table, [facts.may_end for facts in table.facts])
    chances = np.zeros(len(distances))
    if first_tokens:
        to_any_end, _ = _thriftiest_paths(table, [facts.has_shape for facts in table.facts])
        for_entries = (distances - to_any_end).clip(min=0)
        of_all = sum(min(math.log(_PLACES_OF_AN_ENTRY * unigram[tokens].sum()), 0) for tokens in first_tokens)
        chances = (of_all * for_entries / max(for_entries[START], 1)).clip(min=_LEAST_LOG_CHANCE)
    both_ways = np.repeat(distances[:, None, None], 2, axis=1)
    return Plan(both_ways, np.zeros(1, np.int32), chances[None, :, None].astype(np.float32), needs)


def _thriftiest_paths(
    table: Transitions, is_goal: Sequence[bool]
) -> tuple[Int[np.ndarray, "nodes"], Int[np.ndarray, "nodes counters"]]:
    """Finds each node's path to a goal that counts least, and then is shortest. Returns its tokens and its needs."""
    nodes = len(is_goal)
    keys = np.unique((table.target.astype(np.int64) * nodes + table.source) * len(table.changes) + table.change)
    pairs, changes = np.divmod(keys, len(table.changes))
    targets, sources = np.divmod(pairs, nodes)
    firsts = np.searchsorted(targets, np.arange(nodes + 1)).tolist()

    distances = [NEVER] * nodes
    needs = [NO_COUNTS] * nodes
    queue = [(0, 0, node, NO_COUNTS) for node in range(nodes) if is_goal[node]]
    while queue:
        counted, tokens, node, need = heapq.heappop(queue)
        if distances[node] < NEVER:
            continue
        distances[node] = tokens
        needs[node] = need
        incoming = slice(firsts[node], firsts[node + 1])
        for source, number in zip(sources[incoming].tolist(), changes[incoming].tolist(), strict=True):
            if distances[source] == NEVER:
                change = table.changes[number]
                if before := change.needs_before(need) if number else need:
                    heapq.heappush(queue, (counted + sum(change.spent), tokens + 1, source, before))
    return np.array(distances, np.int32), np.array(needs, np.int32)


def _bits(masks: Int[np.ndarray, "count"], entries: int) -> Bool[np.ndarray, "count entries"]:
    return (masks[:, None] >> np.arange(entries)) & 1 == 1


def _edges(table: Transitions, unigram: np.ndarray, is_sure: np.ndarray) -> Edges:
    nodes = len(table.facts)
    is_planned = np.bincount(table.classes, np.append(is_sure, True)) > 0
    hits = np.array([change.hits for change in table.changes], np.int64)[table.change]
    to_dead = np.arange(nodes, dtype=np.int64) * nodes << 32
    keys = (table.source.astype(np.int64) * nodes + table.target) << 32 | hits
    distinct, edge = np.unique(np.concatenate([keys, to_dead]), return_inverse=True)
    edge = edge[: len(keys)]
    source, target = np.divmod(distinct >> 32, nodes)
    firsts = np.searchsorted(source, np.arange(nodes))
    chances = np.bincount(edge, _chance_of_edges(table, unigram), len(distinct))
    # Unlike a unigram model, a real one finishes the characters that it begins.
    totals = np.where([each.is_in_character for each in table.facts], np.add.reduceat(chances, firsts), 1)
    log_chance = np.log(chances / totals[source].clip(min=_TINY) + _TINY)
    has_plan = np.bincount(edge, is_planned[table.label], len(distinct)) > 0
    return Edges(firsts, source, target, distinct & 0xFFFFFFFF, log_chance, has_plan)


def _chance_of_edges(table: Transitions, unigram: np.ndarray) -> Float[np.ndarray, "edges"]:
    """Returns the chance of each one's class. Of a template's text, only the token that closes a blank has one."""
    of_classes = np.bincount(table.classes[:-1], unigram, table.class_count)
    fixed = np.array([each.fixed for each in table.facts])
    has_choice = np.bincount(table.source, minlength=len(fixed)) > 1
    of_fixed = np.where(has_choice & (fixed >= 0), unigram[fixed], 1)
    return np.where(table.label == table.classes[-1], of_fixed[table.source], of_classes[table.label])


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
    """Returns the log-chance of completing each entry, and of reaching an end, in `burn_in` tokens and more."""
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
