"""One tally's table: for each of its reader's states and each class of tokens, where that leads and what it counts."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.readers import Reader
from jaxctrl.constraints.transitions import transitions
from jaxctrl.constraints.vocabulary import Vocabulary
from jaxctrl.constraints.writing.occurrences import AfterHealing
from jaxctrl.core.decoding.automaton import DEAD, NEVER, NO_TOKEN, START
from jaxctrl.errors import require

MOST_MOVES = 2**23
_MOST_NODES = 5000
_FARTHEST = 100
"""No way of more tokens than this is looked for."""

Moves = Int[np.ndarray, "nodes moves"]


class Reached(NamedTuple):
    """A node, and the count so far."""

    node: int = START
    counted: int = 0


class Ways(NamedTuple):
    """For each node, the first token of a way to some goal, or `NO_TOKEN`; and how many tokens the way has."""

    tokens: Int[np.ndarray, "nodes"]
    distances: Int[np.ndarray, "nodes"]


class Table:
    """Reads every token from every state of a reader.

    Attributes:
        classes: That of each token.
        states: The reader's at each node, or None in the middle of a character.
        first_node: Where the text itself begins, after any healing.
    """

    def __init__(
        self, reader: Reader, healed: str, vocabulary: Vocabulary, unusable: Bool[np.ndarray, "vocab"]
    ) -> None:
        found = transitions(AfterHealing(reader, healed), vocabulary, unusable, is_strict=True, most_nodes=_MOST_NODES)
        is_small = len(found.facts) * found.class_count <= MOST_MOVES
        require(is_small, "A count is too large. Simplify its pattern, or lower the pattern's own counts.")
        self.classes = found.classes[:-1]
        self.targets = np.full((len(found.facts), found.class_count), DEAD, np.int32)
        self.targets[found.source, found.label] = found.target
        self.gains = np.zeros_like(self.targets)
        self.gains[found.source, found.label] = np.array([change.spent[0] for change in found.changes])[found.change]
        self.pending = np.array([facts.pending for facts in found.facts], np.int32)
        self.may_end = np.array([facts.may_end for facts in found.facts])
        self.states: list[Hashable] = [state and state[1] for state in found.states]
        self.first_node = found.states.index(("", reader.start))

    def after(self, tokens: Sequence[int], reached: Reached) -> Reached:
        """Reads some tokens."""
        node, counted = reached
        for label in self.classes[list(tokens)]:
            counted += int(self.gains[node, label])
            node = int(self.targets[node, label])
        return Reached(node, counted)

    def total(self, reached: Reached) -> int:
        """Returns the count of a text that ends here."""
        return reached.counted + int(self.pending[reached.node])

    def of_pieces(self, pieces: Sequence[Sequence[int]]) -> tuple[Moves, Moves]:
        """Returns the target and the gain of each piece from every node."""
        targets = np.repeat(np.arange(len(self.targets), dtype=np.int32)[:, None], len(pieces), axis=1)
        gains = np.zeros_like(targets)
        for position in range(max(map(len, pieces))):
            longer = [place for place, piece in enumerate(pieces) if len(piece) > position]
            moves = targets[:, longer], self.classes[[pieces[place][position] for place in longer]][None]
            gains[:, longer] += self.gains[moves]
            targets[:, longer] = self.targets[moves]
        return targets, gains

    @functools.cached_property
    def rises(self) -> Moves:
        """What each class adds to the total."""
        return np.where(self.targets == DEAD, 0, self.gains + self.pending[self.targets] - self.pending[:, None])

    @functools.cached_property
    def is_nearer(self) -> Bool[np.ndarray, "nodes classes"]:
        """Marks the classes that are on a shortest way to a rise."""
        return self._shortest_ways(self.rises > 0, np.ones(self.targets.shape[1], bool))[1]

    def finishers(self, liking: Float[np.ndarray, "vocab"]) -> Int[np.ndarray, "nodes"]:
        """Returns, for each node where a text may not end, the best-liked token of a shortest way out."""
        return np.where(self.may_end, NO_TOKEN, self._ways(self.may_end[self.targets], liking).tokens)

    def ways_to_a_rise(self, liking: Float[np.ndarray, "vocab"]) -> Ways:
        """Finds the best-liked of the shortest runs of tokens that raise the total."""
        return self._ways((self.rises > 0) & self.may_end[self.targets], liking)

    def along(self, ways: Ways, node: int) -> list[int]:
        """Returns the tokens of a node's way, or none if it has none."""
        tokens = []
        for _ in range(ways.distances[node] if ways.distances[node] < NEVER else 0):
            tokens.append(int(ways.tokens[node]))
            node = self.targets[node, self.classes[tokens[-1]]]
        return tokens

    def _ways(self, is_goal: Bool[np.ndarray, "nodes classes"], liking: Float[np.ndarray, "vocab"]) -> Ways:
        tokens, likings = self._best_of_each_class(liking)
        distances, is_good = self._shortest_ways(is_goal, likings > -np.inf)
        best = tokens[np.where(is_good, likings[None], -np.inf).argmax(axis=1)]
        return Ways(np.where(distances < NEVER, best, NO_TOKEN), distances)

    def _shortest_ways(
        self, is_goal: Bool[np.ndarray, "nodes classes"], is_usable: Bool[np.ndarray, "classes"]
    ) -> tuple[Int[np.ndarray, "nodes"], Bool[np.ndarray, "nodes classes"]]:
        """Returns each node's distance to a goal, and marks the classes that lessen it."""
        distances = np.full(len(self.targets), NEVER, np.int32)
        for _ in range(_FARTHEST):
            through = np.where(is_usable[None], np.where(is_goal, 0, distances[self.targets]) + 1, NEVER)
            nearer = through.min(axis=1).clip(max=NEVER)
            if np.array_equal(nearer, distances):
                break
            distances = nearer
        return distances, (through == distances[:, None]) & (through < NEVER)

    def _best_of_each_class(self, liking: Float[np.ndarray, "vocab"]) -> tuple[np.ndarray, np.ndarray]:
        likings = np.full(self.targets.shape[1], -np.inf)
        np.maximum.at(likings, self.classes, liking)
        tokens = np.zeros(len(likings), np.int32)
        best = np.flatnonzero(liking == likings[self.classes])
        tokens[self.classes[best]] = best
        return tokens, likings
