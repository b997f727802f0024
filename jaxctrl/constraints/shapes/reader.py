"""The state machine of a shape, together with the words that its text must and must not hold."""

import itertools
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

from jaxctrl.constraints.matching import MARK
from jaxctrl.constraints.readers import FIXED, UNKNOWN, Facts, Reading, WordReader
from jaxctrl.constraints.shapes import expressions
from jaxctrl.constraints.shapes.expressions import NOTHING, Bounds, Expression
from jaxctrl.constraints.shapes.scalars import ESCAPES, OPENING

_FIRST_WIDE = 0x80
_LARGEST_ALPHABET = 256
_NEW_STRING = Reading(healed="", required=MARK, banned=MARK)


class _State(NamedTuple):
    """`reading` is None outside the text that words count in. As in a template, what is `met` is part of the state."""

    healed: str
    rest: Expression
    reading: Any
    met: int = 0
    is_escaped: bool = False


class ShapeReader:
    """With `is_json`, `words` reads each string that is a value as a text of its own. Otherwise it reads the whole."""

    def __init__(self, expression: Expression, is_json: bool, words: WordReader) -> None:
        self._words = words
        self._is_json = is_json
        self._sets = list(expressions.sets_in(expression))
        self._derivatives = expressions.Derivatives(_surely_holds)
        self._healed = words.start.healed
        self._has_words = bool(words.rules.required or words.rules.banned)
        self.letters = words.letters + "".join(map(_wide_letters, self._sets))
        if is_json:
            expression = expressions.sequence(expressions.optional(expressions.literal(" ")), expression)
        self.start: Hashable = _State(self._healed, expression, None if is_json else words.start._replace(healed=""))
        self._sets += [(ord(each), ord(each) + 1) for each in (*self._healed, *ESCAPES, " ")]

    def kind(self, character: str) -> Hashable:
        members = tuple(expressions.holds(bounds, character) for bounds in self._sets)
        return members, self._has_words and self._words.kind(character)

    def read(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        if state.healed:
            return (state._replace(healed=state.healed[1:]), 0) if character == state.healed[0] else None
        if state.reading is None and character == '"':
            rest = self._derivatives.after(state.rest, OPENING)
            if rest is not NOTHING:
                return _State("", rest, _NEW_STRING, state.met), 0
        if character == FIXED or (rest := self._derivatives.after(state.rest, character)) is NOTHING:
            return None
        following = self._with_words(state._replace(rest=rest), character)
        return following and (following, 0)

    def facts(self, state: Any) -> Facts:
        own = Facts(may_end=True) if state.reading is None else self._words.facts(state.reading)
        is_whole = not state.healed and state.rest.matches_empty and own.may_end
        has_all = (state.met | own.pending).bit_count() == len(self._words.rules.required)
        return Facts(may_end=is_whole and has_all, is_wary=own.is_wary, has_shape=is_whole)

    def _with_words(self, state: _State, character: str) -> _State | None:
        if state.reading is None:
            return state
        if state.is_escaped:
            state = state._replace(is_escaped=False)
            character = ESCAPES[character]
        elif self._is_json and character == "\\":
            return state._replace(is_escaped=True)
        elif self._is_json and character == '"':
            own = self._words.facts(state.reading)
            return state._replace(reading=None, met=state.met | own.pending) if own.may_end else None
        read = self._words.read(state.reading, character) if self._has_words else (state.reading, 0)
        return read and state._replace(reading=read[0], met=state.met | read[1])


def _surely_holds(bounds: Bounds, character: str) -> bool:
    """An unknown character could be any beyond ASCII. The mark of an opening quote is in its own set alone."""
    if character == UNKNOWN:
        return bounds[-2] <= _FIRST_WIDE and bounds[-1] > sys.maxunicode
    return bounds[0] == ord(OPENING) if character == OPENING else expressions.holds(bounds, character)


def _wide_letters(bounds: Bounds) -> str:
    """The characters of a small set that tokens may split."""
    ranges = (range(max(first, _FIRST_WIDE), end) for first, end in zip(bounds[::2], bounds[1::2], strict=True))
    codes = list(itertools.islice(itertools.chain(*ranges), _LARGEST_ALPHABET + 1))
    return "" if len(codes) > _LARGEST_ALPHABET else "".join(map(chr, codes)).encode(errors="ignore").decode()
