"""State machines that read a text a character at a time, and say whether it could end there."""

import enum
import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from jaxctrl.constraints.characters import MARK, Patterns, is_in_word, marked, pattern
from jaxctrl.constraints.rules import Rules
from jaxctrl.core.decoding.automaton import NO_TOKEN

UNKNOWN = "\ud801"
"""A character that tokens split and that no entry has. It may be in a word or not, so the worse is assumed."""

FIXED = "\ud802"
"""The action that writes a template's own text."""

_SENTENCE_ENDS, _CLOSERS = ".!?\u2026\u3002\uff01\uff1f\u061f\u0964", "\"')]*\u201d\u2019\u00bb\u300d"
_ABBREVIATIONS = ("mr", "mrs", "ms", "dr", "st", "vs", "e", "e.g", "i", "i.e", "u", "u.s")
_UNSURE = Patterns(_ABBREVIATIONS)


class Facts(NamedTuple):
    """`may_end` leaves the required entries aside. `is_wary` where a boundary would complete a banned entry."""

    may_end: bool = False
    is_lasting: bool = False
    is_final: bool = False
    is_wary: bool = False
    pending: int = 0
    fixed: int = NO_TOKEN
    is_in_character: bool = False


class Reader(Protocol):
    """It tells characters apart only by their `kind`, unless they are among its `letters` in some case."""

    start: Hashable
    letters: str

    def kind(self, character: str) -> Hashable: ...

    def read(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        """The next state and the bits of the entries that are now complete, or None if the character is not allowed."""

    def facts(self, state: Any) -> Facts: ...


class _Last(enum.Enum):
    """What the text ends with, as far as it matters."""

    OTHER, SPACE, DIGIT, SENTENCE, SENTENCE_AND_SPACE = range(5)


class _Stopped(NamedTuple):
    is_clean: bool


class _Reading(NamedTuple):
    """`stops` has each beginning of a stop that the text ends with, and whether the text could end before it."""

    taken_back: str
    required: str
    banned: str = MARK
    abbreviation: str = MARK
    stops: tuple[tuple[str, bool], ...] = ()
    last: _Last = _Last.OTHER


class WordReader:
    """Follows the required entries, the endings, and those of the banned entries that it is given."""

    def __init__(self, rules: Rules, banned: Sequence[str]) -> None:
        self.rules, entries = rules, [entry for choices in rules.required for entry in choices]
        self.required, self.banned, self.bits = Patterns(entries), Patterns(banned), dict[str, int]()
        for index, choices in enumerate(rules.required):
            self.bits |= {each: self.bits.get(each, 0) | 1 << index for each in map(pattern, choices)}
        self.letters = "".join(
            [*entries, *banned, *rules.stops, rules.taken_back, *_ABBREVIATIONS * rules.whole_sentences]
        )
        self.start: Hashable = _Reading(rules.taken_back, "" if rules.inside_a_word else MARK)

    def kind(self, character: str) -> Hashable:
        marks = (character in _SENTENCE_ENDS, character in _CLOSERS, character == ".", character.isdigit())
        return is_in_word(character), character.isspace(), marks if self.rules.whole_sentences else None

    def read(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        if isinstance(state, _Stopped) or character == FIXED:
            return (state, 0) if character != FIXED else None
        if state.taken_back:
            return (state._replace(taken_back=state.taken_back[1:]), 0) if character == state.taken_back[0] else None
        stops, piece = self._stops(state, character), marked(character)
        is_boundary = character != UNKNOWN and not is_in_word(character)
        complete = (
            each
            for each in self.required.ending(state.required)
            if is_boundary or not self.required.needs_boundary[each]
        )
        # An entry that ends inside a stop would be cut off with it.
        hits = 0 if any(len(begun) > 1 for begun, _ in stops) else self._bits(complete)
        if found := [is_clean for begun, is_clean in stops if begun in self.rules.stops]:
            return _Stopped(found[0]), hits
        if self.banned.is_complete_in(state.banned + piece):
            return None
        following = _Reading(
            taken_back="",
            required="" if character == UNKNOWN else self.required.tail(state.required + piece),
            banned=self.banned.tail(state.banned + piece),
            abbreviation=_UNSURE.tail(state.abbreviation + piece) if self.rules.whole_sentences else MARK,
            stops=stops,
            last=self._last(state, character),
        )
        return following, hits

    def facts(self, state: Any) -> Facts:
        if isinstance(state, _Stopped):
            return Facts(may_end=state.is_clean, is_final=True)
        is_wary = bool(self.banned.ending(state.banned))
        is_whole = not self.rules.whole_sentences or state.last in (_Last.SENTENCE, _Last.SENTENCE_AND_SPACE)
        pending = self._bits(self.required.ending(state.required))
        return Facts(is_whole and not is_wary, not state.stops, False, is_wary, pending)

    def _bits(self, patterns: Any) -> int:
        return functools.reduce(operator.or_, map(self.bits.__getitem__, patterns), 0)

    def _stops(self, state: _Reading, character: str) -> tuple[tuple[str, bool], ...]:
        if not self.rules.stops:
            return ()
        # Cutting inside a word could leave a banned one.
        is_cut_safe = not (self.rules.banned and is_in_word(character)) or state.last in (
            _Last.SPACE,
            _Last.SENTENCE_AND_SPACE,
        )
        longer = (
            (begun + character, is_clean)
            for begun, is_clean in (*state.stops, ("", is_cut_safe and self.facts(state).may_end))
        )
        return tuple(each for each in longer if any(stop.startswith(each[0]) for stop in self.rules.stops))

    def _last(self, state: _Reading, character: str) -> _Last:
        if character.isspace() and state.last in (_Last.SENTENCE, _Last.SENTENCE_AND_SPACE):
            return _Last.SENTENCE_AND_SPACE
        if character.isspace() or not self.rules.whole_sentences:
            return _Last.SPACE if character.isspace() and self.rules.stops else _Last.OTHER
        is_unsure = character == "." and (state.last == _Last.DIGIT or _UNSURE.ending(state.abbreviation))
        if (character in _SENTENCE_ENDS and not is_unsure) or (character in _CLOSERS and state.last == _Last.SENTENCE):
            return _Last.SENTENCE
        return _Last.DIGIT if character.isdigit() else _Last.OTHER


def could_obstruct(banned: Sequence[str], rules: Rules) -> list[str]:
    """The banned entries that the shortest way to an acceptable text might complete. The plan must know of those."""
    entries = [entry for choices in rules.required for entry in choices]
    needed = marked(" ".join([" ", *entries, *rules.stops, _SENTENCE_ENDS * rules.whole_sentences]))

    def last_word(entry: str) -> str:
        return MARK + marked(entry).rstrip(MARK).rpartition(MARK)[2]

    return [entry for entry in banned if last_word(entry) in needed]
