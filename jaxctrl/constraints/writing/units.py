"""Readers that count words, sentences, lines, paragraphs and bullets. Each is counted where it begins."""

import enum
import sys
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from jaxctrl.constraints.counting import Change
from jaxctrl.constraints.readers import FIXED, Facts, Read
from jaxctrl.constraints.sentences import ABBREVIATIONS, CLOSERS
from jaxctrl.constraints.shapes.character_sets import Bounds

WHITESPACE = "".join(filter(str.isspace, map(chr, range(min(0x3001, sys.maxunicode)))))
STOPS = ".!?\u2026\u061f\u0964"
UNSPACED_STOPS = "\u3002\uff01\uff1f"

_RARE_LINE_BREAKS = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
"""Programs disagree on whether these end a line, so a text whose lines are counted has none."""

_OPENERS = "\"'([*\u201c\u2018"
_BULLETS = "-\u2022"
_ANY_LETTER = "?"
_NUMBER = "0"
_LONGEST_NUMBER = 2


class Counter:
    """A `Reader` whose `step` says what each character adds to one count."""

    letters = WHITESPACE
    all_sets: Collection[Bounds] = ()
    start: Hashable

    def kind(self, character: str) -> Hashable:
        return character.isspace(), character == "\n", character in _RARE_LINE_BREAKS

    def sets(self, state: Any) -> frozenset[Bounds] | None:
        return None

    def step(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        """Returns the next state and the gain, or None if the character is not allowed."""
        raise NotImplementedError

    def read(self, state: Any, character: str) -> Read:
        stepped = None if character == FIXED else self.step(state, character)
        return stepped and (stepped[0], Change.counting(0, stepped[1]) if stepped[1] else 0)

    def facts(self, state: Any) -> Facts:
        return Facts(may_end=True)


class Words(Counter):
    """A word is a run of anything but whitespace. The state is whether the text is in one."""

    start = False

    def step(self, state: bool, character: str) -> tuple[bool, int]:
        is_visible = not character.isspace()
        return is_visible, int(is_visible and not state)


class Blocks(Counter):
    """A block begins after so many line `breaks`: one for a line, or two for a paragraph. The state counts them."""

    def __init__(self, breaks: int) -> None:
        self.start = self._breaks = breaks

    def step(self, state: int, character: str) -> tuple[int, int] | None:
        if character in _RARE_LINE_BREAKS:
            return None
        if character.isspace():
            return min(state + (character == "\n"), self._breaks), 0
        return 0, int(state == self._breaks)


class _Line(enum.Enum):
    START = enum.auto()
    STAR = enum.auto()
    MARKER = enum.auto()
    MARKER_AND_SPACE = enum.auto()
    INSIDE = enum.auto()


class Bullets(Counter):
    """A bullet is a line that begins with a marker, a space and some text. No other line begins with a lone marker."""

    letters = WHITESPACE + _BULLETS
    start = _Line.START

    def kind(self, character: str) -> Hashable:
        return super().kind(character), character == " ", character == "*", character in _BULLETS

    def step(self, state: _Line, character: str) -> tuple[_Line, int] | None:
        if character in _RARE_LINE_BREAKS:
            return None
        match state:
            case _Line.START if character in _BULLETS:
                return _Line.MARKER, 0
            case _Line.START if character == "*":
                return _Line.STAR, 0
            case _Line.START if character.isspace():
                return state, 0
            case _Line.STAR if character == "*":
                return _Line.INSIDE, 0
            case _Line.STAR | _Line.MARKER:
                return (_Line.MARKER_AND_SPACE, 0) if character == " " else None
            case _Line.MARKER_AND_SPACE if character.isspace():
                return (state, 0) if character == " " else None
        return _Line.START if character == "\n" else _Line.INSIDE, int(state is _Line.MARKER_AND_SPACE)

    def facts(self, state: _Line) -> Facts:
        return Facts(may_end=state in (_Line.START, _Line.INSIDE))


class Sentence(NamedTuple):
    """Where a text stands in its sentence.

    Attributes:
        is_open: One has begun, and the next visible character belongs to it.
        stop: The mark that it has just ended with, if any.
        word: The latest word, while a full stop after it might end nothing; else None.
        is_first: That word is the first of its line.
    """

    is_open: bool = False
    stop: str = ""
    word: str | None = ""
    is_first: bool = True

    def after(self, character: str) -> "tuple[Sentence, int]":
        """Returns the next state, and 1 if the character begins a sentence."""
        if character.isspace():
            is_first = character == "\n" or (self.is_first and self.word == "")
            return Sentence(self.is_open and not self.stop, "", "", is_first), 0
        if self.stop and character in CLOSERS:
            return self, 0
        is_mark = character in STOPS + UNSPACED_STOPS
        begins = int(not self.is_open or (self.stop == UNSPACED_STOPS[0] and not is_mark))
        if character == "." and self._is_abbreviation:
            return Sentence(True, "", "", False), begins
        if is_mark:
            return Sentence(True, UNSPACED_STOPS[0] if character in UNSPACED_STOPS else STOPS[0], None, False), begins
        word = self._word_with(character)
        return Sentence(True, "", word, self.is_first and (word or "").startswith(_NUMBER)), begins

    @staticmethod
    def kind(character: str) -> Hashable:
        """Returns all that `after` cares about in a character."""
        if character.isascii() and character.isalnum():
            return _NUMBER if character.isdigit() else character.lower()
        marks = (character in each for each in (".", STOPS, UNSPACED_STOPS, CLOSERS, _OPENERS, "\n"))
        return character.isspace(), *marks

    @property
    def _is_abbreviation(self) -> bool:
        word = self.word or ""
        return len(word) == 1 or word.startswith(_NUMBER) or word in ABBREVIATIONS

    def _word_with(self, character: str) -> str | None:
        if self.word is None or not (character.isascii() or character in _OPENERS):
            return None
        if character in _OPENERS:
            return None if self.word else ""
        if character.isdigit():
            return self.word + _NUMBER if self.is_first and len(self.word) < _LONGEST_NUMBER else None
        word = self.word + character.lower()
        if any(abbreviation.startswith(word) for abbreviation in ABBREVIATIONS):
            return word
        return _ANY_LETTER if len(word) == 1 and word.isalpha() else None


class Sentences(Counter):
    """A sentence ends at a stop that whitespace follows. An abbreviation, an initial or a list's number ends none."""

    letters = WHITESPACE + STOPS + UNSPACED_STOPS + CLOSERS + _OPENERS
    start = Sentence()

    def kind(self, character: str) -> Hashable:
        return Sentence.kind(character)

    def step(self, state: Sentence, character: str) -> tuple[Sentence, int]:
        return state.after(character)


def counter_of(unit: str) -> Counter:
    """Returns the reader of a unit such as `words`."""
    counters = {"words": Words(), "sentences": Sentences(), "bullets": Bullets()}
    return (counters | {"lines": Blocks(1), "paragraphs": Blocks(2)})[unit]
