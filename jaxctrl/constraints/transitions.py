"""From a reader of characters to a sparse table over classes of tokens."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.constraints.counting import Change
from jaxctrl.constraints.readers import Facts, Reader
from jaxctrl.constraints.shapes.derivatives import TooLargeError
from jaxctrl.constraints.split_characters import ByteReader
from jaxctrl.constraints.vocabulary import Vocabulary
from jaxctrl.core.decoding.automaton import DEAD, START

MOST_NODES = 20_000

_MOST_EDGES = 2**25
_EDGES_AT_ONCE = 2**19
_IMPOSSIBLE = -1


class Transitions(NamedTuple):
    """The edges that lead to a live node, in order of their source and then of their class.

    Attributes:
        classes: Of each action: the tokens, and then `FIXED`. Class 0 has no edge.
        change: An edge's place in `changes`, whose first changes nothing.
        facts: Of each node.
        states: The reader's at each node, or None in the middle of a character.
    """

    classes: Int[np.ndarray, "actions"]
    source: Int[np.ndarray, "edges"]
    label: Int[np.ndarray, "edges"]
    target: Int[np.ndarray, "edges"]
    change: Int[np.ndarray, "edges"]
    changes: list[Change]
    facts: list[Facts]
    states: list[Any]

    @property
    def class_count(self) -> int:
        """How many classes there are."""
        return int(self.classes.max()) + 1


def transitions(
    inner: Reader,
    vocabulary: Vocabulary,
    unusable: Bool[np.ndarray, "vocab"],
    is_strict: bool,
    most_nodes: int = MOST_NODES,
) -> Transitions:
    """Reads every token from every state. Tokens that do the same at every one share a class."""
    reader = ByteReader(inner, is_strict, vocabulary.characters)
    machine = _Machine(reader, most_nodes)
    effects = _Effects(machine)
    symbols = reader.symbols[vocabulary.codes]

    effect_of = np.where(unusable | (vocabulary.lengths == 0), effects.dead, effects.unchanged)
    tokens = np.arange(len(effect_of))
    for position in range(vocabulary.lengths.max()):
        tokens = tokens[(vocabulary.lengths[tokens] > position) & (effect_of[tokens] != effects.dead)]
        effect_of[tokens] = effects.extended(effect_of[tokens], symbols[vocabulary.starts[tokens] + position])
    of_fixed = effects.extended(np.array([effects.unchanged]), np.array([len(reader.alphabet) - 1]))

    used, classes = np.unique(np.concatenate([[effects.dead], effect_of, of_fixed]), return_inverse=True)
    edges = [effects.edges[effect] for effect in used]
    label = np.repeat(np.arange(len(used), dtype=np.int32), list(map(len, edges)))
    source, target, change = np.concatenate(edges).T
    order = np.argsort(source, kind="stable")
    return Transitions(
        classes=classes[1:].astype(np.int32),
        source=source[order],
        label=label[order],
        target=target[order],
        change=change[order],
        changes=list(machine.changes),
        facts=machine.facts,
        states=machine.states,
    )


class _Machine:
    """A reader's states as nodes, of which the first two are the dead one and the start.

    Attributes:
        following: For each node and symbol, the next node.
        change: And the number of what else the symbol does.
        changes: Numbers those.
    """

    def __init__(self, reader: ByteReader, most_nodes: int) -> None:
        self.changes = {Change(): 0}
        self._joined: dict[tuple[int, int], int] = {}
        states = [reader.start]
        nodes: dict[Hashable, int] = {reader.start: START}
        parents: dict[int, tuple[int, str]] = {}
        moves: list[tuple[int, int, int]] = []
        symbols: list[list[int]] = []
        node = START
        try:
            for node, state in enumerate(states, start=START):  # The list grows as it is walked.
                if len(states) > most_nodes:
                    raise TooLargeError
                for group in reader.groups(state):
                    if read := reader.read(state, group.character):
                        following, change = read
                        if (target := nodes.setdefault(following, START + len(states))) == START + len(states):
                            states.append(cast(Any, following))
                            parents[target] = (node, group.character)
                        moves.append((node, target, self._number(change) if change else 0))
                        symbols.append(group.symbols)
        except TooLargeError:
            raise _too_large(_text_to(node, parents)) from None

        sources, targets, changes = np.repeat(
            np.array(moves, np.int32).reshape(-1, 3), list(map(len, symbols)), axis=0
        ).T
        places = (sources, np.fromiter(itertools.chain.from_iterable(symbols), np.int32, len(sources)))
        self.following = np.zeros((START + len(states), len(reader.alphabet)), np.int32)
        self.following[places] = targets
        self.change = np.zeros(self.following.shape, np.min_scalar_type(len(self.changes)))
        self.change[places] = changes
        self.facts = [Facts(), *map(reader.facts, states)]
        self.states = [None, *(None if state.begun else state.inner for state in states)]

    def joined(self, earlier: Int[np.ndarray, "edges"], later: Int[np.ndarray, "edges"]) -> Int[np.ndarray, "edges"]:
        """Returns the number of each two changes in turn, or `_IMPOSSIBLE`."""
        places = np.flatnonzero(later)
        pairs, which = np.unique(earlier[places].astype(np.int64) << 32 | later[places], return_inverse=True)
        known = list(self.changes)
        for first, second in (divmod(pair, 2**32) for pair in pairs.tolist()):
            if (first, second) not in self._joined:
                both = known[first].then(known[second])
                self._joined[first, second] = _IMPOSSIBLE if both is None else self._number(both)
        result = earlier.copy()
        result[places] = np.array([self._joined[divmod(pair, 2**32)] for pair in pairs.tolist()], np.int32)[which]
        return result

    def _number(self, change: int | Change) -> int:
        return self.changes.setdefault(Change(hits=change) if isinstance(change, int) else change, len(self.changes))


class _Effects:
    """What some characters do, as a source, a target and a change for each node that they can be read from.

    Few effects are distinct, so each is numbered, and extended by each symbol only once.
    """

    def __init__(self, machine: _Machine) -> None:
        self._machine = machine
        self._symbols = machine.following.shape[1]
        self._numbers: dict[bytes, int] = {}
        self._extended: dict[int, int] = {}
        self._size = 0
        self.edges: list[Int[np.ndarray, "edges 3"]] = []
        nodes = np.arange(START, len(machine.facts), dtype=np.int32)
        self.dead = self._number(b"")
        self.unchanged = self._number(np.column_stack([nodes, nodes, np.zeros_like(nodes)]).tobytes())

    def extended(
        self, effects: Int[np.ndarray, "count"], symbols: Int[np.ndarray, "count"]
    ) -> Int[np.ndarray, "count"]:
        """Returns the effect of each, followed by its symbol."""
        distinct, which = np.unique(effects * self._symbols + symbols, return_inverse=True)
        batch: list[int] = []
        size = 0
        for pair in distinct.tolist():
            if pair not in self._extended:
                batch.append(pair)
                size += len(self.edges[pair // self._symbols])
            if size > _EDGES_AT_ONCE or (batch and pair == distinct[-1]):
                self._extend(batch)
                batch = []
                size = 0
        return np.array([self._extended[pair] for pair in distinct.tolist()], int)[which]

    def _extend(self, pairs: list[int]) -> None:
        effects, symbols = np.divmod(pairs, self._symbols)
        before = [self.edges[effect] for effect in effects]
        sizes = list(map(len, before))
        edges = np.concatenate(before)
        places = (edges[:, 1], np.repeat(symbols, sizes))
        targets = self._machine.following[places]
        changes = self._machine.joined(edges[:, 2], self._machine.change[places])
        is_alive = (targets != DEAD) & (changes != _IMPOSSIBLE)
        after = np.column_stack([edges[is_alive, 0], targets[is_alive], changes[is_alive]])
        ends = np.cumsum(is_alive)[np.cumsum(sizes) - 1].tolist()
        for pair, start, end in zip(pairs, [0, *ends], ends, strict=False):
            self._extended[pair] = self._number(after[start:end].tobytes())

    def _number(self, data: bytes) -> int:
        if data not in self._numbers:
            self._numbers[data] = len(self.edges)
            self.edges.append(np.frombuffer(data, np.int32).reshape(-1, 3))
            self._size += len(self.edges[-1])
            if self._size > _MOST_EDGES:
                raise _too_large("")
        return self._numbers[data]


def _text_to(node: int, parents: Mapping[int, tuple[int, str]]) -> str:
    """Returns a shortest text that leads to a node."""
    characters = []
    while node in parents:
        node, character = parents[node]
        characters.append(character if character.isprintable() else "?")
    return "".join(reversed(characters))


def _too_large(text: str) -> TooLargeError:
    """The last node to be reached is most likely in the part that has too many."""
    shown = text if len(text) <= 120 else f"{text[:100]}...{text[-17:]}"
    where = f", in the part that a text reaches by {shown!r}" if text else ""
    return TooLargeError(
        f"The constraint is too large{where}. Lower its counts, simplify its patterns, or require and ban less."
    )
