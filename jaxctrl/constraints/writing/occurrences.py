"""Readers that count a quoted text, and those that only keep a text within a rule."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from jaxctrl.constraints.matching import MARK, Patterns, is_letter, joined, marked
from jaxctrl.constraints.readers import UNKNOWN, Facts, Opening, OrderedReader, Read, Reader, WordReader, code_of
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes.character_sets import Bounds, holds
from jaxctrl.constraints.writing.units import Counter


class _Tail(NamedTuple):
    """The end of the text that begins an entry, and whether an unknown character stands for its first boundary."""

    text: str = MARK
    is_unsure: bool = False


class Occurrences(Counter):
    """Counts the matches of any of some entries, as `--require` finds them. They do not overlap.

    Where an unknown character would decide a match, it is not allowed.
    """

    start = _Tail()

    def __init__(self, entries: tuple[str, ...]) -> None:
        self._patterns = Patterns(entries)
        self._words = WordReader(Rules(required=(entries,)), (), Opening())
        self.letters = self._words.letters

    def kind(self, character: str) -> Hashable:
        return self._words.kind(character)

    def step(self, state: _Tail, character: str) -> tuple[_Tail, int] | None:
        piece = marked(character)
        if not piece:
            return state, 0
        if self._is_pending(state.text) and character == UNKNOWN:
            return None
        if character == UNKNOWN:
            return _Tail(MARK, is_unsure=True), 0

        gain = int(self._is_pending(state.text) and piece.startswith(MARK))
        text = joined("" if gain else state.text, piece)
        tail = self._patterns.tail(text)
        is_unsure = state.is_unsure and not gain and tail == text and is_letter(tail[1:2] or " ")
        ended = self._patterns.ending(tail)
        if ended and is_unsure:
            return None
        if any(each.endswith(MARK) for each in ended):
            return _Tail(), gain + 1
        return _Tail(tail, is_unsure), gain

    def facts(self, state: _Tail) -> Facts:
        return Facts(may_end=True, pending=int(self._is_pending(state.text)))

    def _is_pending(self, tail: str) -> bool:
        return bool(self._patterns.ending(tail))


class Characters(Counter):
    """Counts nothing, and allows only the characters of a set."""

    letters = ""
    start = None

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self.all_sets = [bounds]

    def kind(self, character: str) -> None:
        return None

    def sets(self, state: None) -> frozenset[Bounds]:
        return frozenset(self.all_sets)

    def step(self, state: None, character: str) -> tuple[None, int] | None:
        return (None, 0) if holds(self._bounds, code_of(character)) else None


class _Around:
    """A reader that leaves all to another, but for what its subclass changes."""

    def __init__(self, inner: Reader) -> None:
        self._inner = inner
        self.letters = inner.letters
        self.all_sets = inner.all_sets
        self.start = inner.start

    def kind(self, character: str) -> Hashable:
        return self._inner.kind(character)

    def sets(self, state: Any) -> frozenset[Bounds] | None:
        return self._inner.sets(state)

    def read(self, state: Any, character: str) -> Read:
        return self._inner.read(state, character)


class InOrder(_Around):
    """Its total is 1 once all the required entries have come in their order."""

    def __init__(self, required: Sequence[tuple[str, ...]]) -> None:
        super().__init__(OrderedReader(WordReader(Rules(required=tuple(required)), (), Opening())))

    def facts(self, state: Any) -> Facts:
        return Facts(may_end=True, pending=int(self._inner.facts(state).may_end))


class AfterHealing(_Around):
    """Skips the end of the prompt that the first token writes again. Its state begins with what is left of that."""

    def __init__(self, inner: Reader, healed: str) -> None:
        super().__init__(inner)
        self._healed = healed
        self.letters += healed
        self.start = (healed, inner.start)

    def kind(self, character: str) -> Hashable:
        return super().kind(character), character in self._healed and character

    def sets(self, state: tuple[str, Any]) -> frozenset[Bounds] | None:
        return super().sets(state[1])

    def read(self, state: tuple[str, Any], character: str) -> Read:
        healed, inner = state
        if healed:
            return ((healed[1:], inner), 0) if character == healed[0] else None
        read = super().read(inner, character)
        return read and (("", read[0]), read[1])

    def facts(self, state: tuple[str, Any]) -> Facts:
        return Facts() if state[0] else self._inner.facts(state[1])
