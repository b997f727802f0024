"""The state machine of a template: what its blanks take, and its own tokens between them."""

import enum
import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from jaxctrl.constraints.matching import MARK, is_in_word, is_unspaced, joined, marked
from jaxctrl.constraints.readers import FIXED, Facts, Opening, Read, Reader, Reading, WordReader, begun_in
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes import expressions, patterns
from jaxctrl.constraints.shapes.character_sets import Bounds
from jaxctrl.constraints.shapes.derivatives import Derivatives
from jaxctrl.constraints.shapes.expressions import Expression
from jaxctrl.constraints.shapes.reader import PatternReader
from jaxctrl.core.decoding.automaton import ANY_BOUNDARY, NO_TOKEN
from jaxctrl.errors import require
from jaxctrl.io.templates import Blank, Gap, Template
from jaxctrl.models.pretrained import Pretrained

_JOINERS = "'-\u2019"
_WORD = r"[^\W_]+(?:['\u2019-][^\W_]+)*"


class _Phase(enum.Enum):
    BEFORE_SPACE = enum.auto()
    BEFORE_WORD = enum.auto()
    IN_WORD = enum.auto()
    AFTER_JOINER = enum.auto()


class _Words:
    """Reads a gap whose blanks all take words. Its state is their number so far, and a phase."""

    letters = " "
    all_sets: Collection[Bounds] = ()

    def __init__(self, gap: Gap) -> None:
        self._gap = gap
        self.start = (0, _Phase.BEFORE_SPACE if gap.space else _Phase.BEFORE_WORD)

    def kind(self, character: str) -> Hashable:
        return _is_letter(character), character in _JOINERS, character == " "

    def sets(self, state: Hashable) -> None:
        return None

    def read(self, state: tuple[int, _Phase], character: str) -> Read:
        words, phase = state
        if _is_letter(character) and phase != _Phase.BEFORE_SPACE:
            return (words + (phase == _Phase.BEFORE_WORD), _Phase.IN_WORD), 0
        if character == " " and phase in (_Phase.BEFORE_SPACE, _Phase.IN_WORD) and words < self._gap.most:
            return (words, _Phase.BEFORE_WORD), 0
        return ((words, _Phase.AFTER_JOINER), 0) if character in _JOINERS and phase == _Phase.IN_WORD else None

    def facts(self, state: tuple[int, _Phase]) -> Facts:
        words, phase = state
        return Facts(may_end=phase == _Phase.IN_WORD and words >= self._gap.fewest, words=words)


class _InGap(NamedTuple):
    """The entries that are `met` are part of the state, since only some blanks may have room for the rest."""

    gap: int
    met: int
    form: Hashable
    reading: Reading


class _InFixed(NamedTuple):
    gap: int
    met: int
    written: int
    banned: str


class BlankReader:
    """Reads a template. `fixed` has the tokens after each gap, and `words` reads each gap as a text."""

    def __init__(self, gaps: Sequence[Gap], fixed: Sequence[Sequence[int]], words: WordReader) -> None:
        self.gaps = gaps
        self.words = words
        self._forms = list(map(_form_of, gaps))
        self.letters = words.letters + "".join(form.letters for form in self._forms)
        self.all_sets: Collection[Bounds] = {bounds for form in self._forms for bounds in form.all_sets}
        self.fixed = [list(tokens) or [ANY_BOUNDARY] for tokens in fixed]
        self.start: Hashable = self._entered(0, 0, words.start.banned)

    def kind(self, character: str) -> Hashable:
        return self.words.kind(character), *(form.kind(character) for form in self._forms)

    def sets(self, state: _InGap | _InFixed) -> frozenset[Bounds] | None:
        return frozenset() if isinstance(state, _InFixed) else self._forms[state.gap].sets(state.form)

    def read(self, state: _InGap | _InFixed, character: str) -> Read:
        if character == FIXED:
            return None if self.facts(state).fixed == NO_TOKEN else (self._after_fixed(state), 0)
        if isinstance(state, _InFixed) or not (formed := self._forms[state.gap].read(state.form, character)):
            return None
        read = self.words.read(state.reading, character)
        return read and (_InGap(state.gap, state.met | read[1], formed[0], read[0]), 0)

    def facts(self, state: _InGap | _InFixed) -> Facts:
        if isinstance(state, _InFixed):
            tokens = self.fixed[state.gap]
            if state.written < len(tokens):
                return Facts(fixed=tokens[state.written])
            return Facts(may_end=state.met.bit_count() == len(self.words.rules.required), is_final=True)
        own = self.words.facts(state.reading)
        of_form = self._forms[state.gap].facts(state.form)
        # A banned entry may begin in the fill, and end in the template's text.
        starts = (start for start, _ in self.words.banned.matches(self._through_text(state)))
        is_clean = own.may_end and min(starts, default=math.inf) >= len(state.reading.banned.rstrip(MARK))
        fixed = self.fixed[state.gap][0] if of_form.may_end and is_clean else NO_TOKEN
        return Facts(ends_in_banned_word=own.ends_in_banned_word, fixed=fixed, part=state.gap, words=of_form.words)

    def _entered(self, gap: int, met: int, banned: str) -> _InGap:
        return _InGap(gap, met, self._forms[gap].start, Reading(healed="", required=MARK, banned=banned))

    def _through_text(self, state: _InGap) -> str:
        """Returns the tail of the bans, and then the text after the gap."""
        is_last = state.gap + 1 == len(self.gaps)
        return joined(state.reading.banned, marked(self.gaps[state.gap].text_after)) + (MARK if is_last else "")

    def _after_fixed(self, state: _InGap | _InFixed) -> Hashable:
        if isinstance(state, _InGap):
            met = self.words.facts(state.reading).pending
            banned = begun_in(self.words.banned, self._through_text(state))
            state = _InFixed(state.gap, state.met | met, 0, banned)
        state = state._replace(written=state.written + 1)
        is_next_due = state.written == len(self.fixed[state.gap]) and state.gap + 1 < len(self.gaps)
        return self._entered(state.gap + 1, state.met, state.banned) if is_next_due else state


def gaps_of(template: Template, pretrained: Pretrained) -> list[Gap]:
    """Returns a template's gaps. Some tokenizers put a space before a text's first word too."""
    first, *others = template.gaps
    has_space = not template.pieces[0] and pretrained.decode(pretrained.tokenize("a")) == " a"
    return [first._replace(space=" ") if has_space else first, *others]


def fills_in(gap: Gap, written: str) -> list[str]:
    """Returns each blank's part of what was written in a gap. The earlier ones take what they can."""
    if not gap.has_patterns:
        words = written.split()
        fills = []
        for index, blank in enumerate(gap.blanks):
            count = min(blank.most, len(words) - sum(later.fewest for later in gap.blanks[index + 1 :]))
            fills.append(" ".join(words[:count]))
            words = words[count:]
        return fills
    text = written.removeprefix(gap.space)
    derivatives = Derivatives()
    fills_up_to: dict[int, list[str]] = {-1: []}
    for blank in gap.blanks:
        before = fills_up_to
        fills_up_to = {}
        for space, fills in sorted(before.items()):
            rests = itertools.accumulate(map(ord, text[space + 1 :]), derivatives.after, initial=_expression(blank))
            for end, rest in enumerate(rests, start=space + 1):
                if rest.matches_empty and text[end : end + 1] in ("", " "):
                    fills_up_to[end] = [*fills, text[space + 1 : end]]
    return fills_up_to[len(text)]


def _form_of(gap: Gap) -> Reader:
    if not gap.has_patterns:
        return _Words(gap)
    _, *parts = (part for blank in gap.blanks for part in (expressions.literal(" "), _expression(blank)))
    whole = expressions.sequence(expressions.literal(gap.space), *parts)
    return PatternReader(whole, WordReader(Rules(), (), Opening()))


def _expression(blank: Blank) -> Expression:
    found = patterns.matching(blank.pattern or f"{_WORD}(?: {_WORD}){{{blank.fewest - 1},{blank.most - 1}}}")
    require(
        not found.matches_empty, f"The pattern {blank.pattern!r:.80} lets its blank stay empty. Ask for a character."
    )
    return found


def _is_letter(character: str) -> bool:
    return is_in_word(character) or is_unspaced(character)
