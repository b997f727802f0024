"""The state machine of a template: words in its blanks, and its own tokens between them."""

import enum
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from jaxctrl.constraints.matching import MARK, is_in_word, is_unspaced, joined, marked
from jaxctrl.constraints.readers import FIXED, Facts, Reading, WordReader, begun_in
from jaxctrl.core.decoding.automaton import ANY_BOUNDARY, NO_TOKEN
from jaxctrl.support.templates import Gap

_JOINERS = "'-\u2019"


class _Phase(enum.Enum):
    BEFORE_SPACE, BEFORE_WORD, IN_WORD, AFTER_JOINER = range(4)


class _InGap(NamedTuple):
    """The entries that are `met` are part of the state, since only some blanks may have room for the rest."""

    gap: int
    met: int
    words: int
    phase: _Phase
    reading: Any


class _InFixed(NamedTuple):
    gap: int
    met: int
    written: int
    banned: str


class BlankReader:
    """`fixed` has the tokens after each gap. `words` reads each gap as a text of its own."""

    def __init__(self, gaps: Sequence[Gap], fixed: Sequence[Sequence[int]], words: WordReader) -> None:
        self.gaps, self.words, self.letters = gaps, words, words.letters + " "
        self.fixed = [list(tokens) or [ANY_BOUNDARY] for tokens in fixed]
        self.start: Hashable = self._entered(0, 0, words.start.banned)

    def kind(self, character: str) -> Hashable:
        return self.words.kind(character), _is_letter(character), character in _JOINERS, character == " "

    def read(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        if character == FIXED:
            return None if self.facts(state).fixed == NO_TOKEN else (self._after_fixed(state), 0)
        if isinstance(state, _InFixed) or not (read := self.words.read(state.reading, character)):
            return None
        has_room = state.words < self.gaps[state.gap].most
        if _is_letter(character) and state.phase != _Phase.BEFORE_SPACE:
            phase = _Phase.IN_WORD
        elif character == " " and state.phase in (_Phase.BEFORE_SPACE, _Phase.IN_WORD) and has_room:
            phase = _Phase.BEFORE_WORD
        elif character in _JOINERS and state.phase == _Phase.IN_WORD:
            phase = _Phase.AFTER_JOINER
        else:
            return None
        words = state.words + (state.phase == _Phase.BEFORE_WORD)
        return _InGap(state.gap, state.met | read[1], words, phase, read[0]), 0

    def facts(self, state: Any) -> Facts:
        if isinstance(state, _InFixed):
            tokens = self.fixed[state.gap]
            if state.written < len(tokens):
                return Facts(fixed=tokens[state.written])
            return Facts(may_end=state.met.bit_count() == len(self.words.rules.required), is_final=True)
        own = self.words.facts(state.reading)
        may_close = state.phase == _Phase.IN_WORD and state.words >= self.gaps[state.gap].fewest and own.may_end
        # A banned entry may begin in the fill, and end in the template's text.
        starts = (start for start, _ in self.words.banned.matches(self._through_text(state)))
        may_close = may_close and min(starts, default=math.inf) >= len(state.reading.banned.rstrip(MARK))
        return Facts(is_wary=own.is_wary, fixed=self.fixed[state.gap][0] if may_close else NO_TOKEN)

    def _entered(self, gap: int, met: int, banned: str) -> _InGap:
        phase = _Phase.BEFORE_SPACE if self.gaps[gap].space else _Phase.BEFORE_WORD
        return _InGap(gap, met, 0, phase, Reading(healed="", required=MARK, banned=banned))

    def _through_text(self, state: _InGap) -> str:
        """The tail of the bans, and then the text after the gap."""
        is_last = state.gap + 1 == len(self.gaps)
        return joined(state.reading.banned, marked(self.gaps[state.gap].text_after)) + MARK * is_last

    def _after_fixed(self, state: Any) -> Hashable:
        if isinstance(state, _InGap):
            met, banned = (
                self.words.facts(state.reading).pending,
                begun_in(self.words.banned, self._through_text(state)),
            )
            state = _InFixed(state.gap, state.met | met, 0, banned)
        state = state._replace(written=state.written + 1)
        is_next_due = state.written == len(self.fixed[state.gap]) and state.gap + 1 < len(self.gaps)
        return self._entered(state.gap + 1, state.met, state.banned) if is_next_due else state


def _is_letter(character: str) -> bool:
    return is_in_word(character) or is_unspaced(character)
