"""A writer's rules together, and the length that follows from them."""

from collections.abc import Callable, Sized
from typing import NamedTuple

from jaxctrl.constraints.writing.cases import Case, has_case
from jaxctrl.constraints.writing.counts import PATTERN, Count
from jaxctrl.errors import require

LONGEST_OPENING = 4000
LONGEST_CLOSING = 200

_AMPLE_TOKENS = {"words": 2, "sentences": 48, "lines": 48, "bullets": 64, "paragraphs": 160}
"""More than one of each usually takes, so that it is the count which ends a text, and not the length."""

_AMPLE_TOKENS_OF_A_MATCH = 16
_TOKENS_OF_A_TEXT = 256
_SPARE_TOKENS = 32


class Writing(NamedTuple):
    """Some rules of a writer's. `only_words` has every form of each word."""

    counts: tuple[Count, ...] = ()
    opening: str = ""
    closing: str = ""
    case: Case | None = None
    only_words: frozenset[str] = frozenset()

    def checked(self) -> "Writing":
        """Refuses an opening or a closing that is too long, or in the wrong case."""
        for name, text, longest in (
            ("starts_with", self.opening, LONGEST_OPENING),
            ("ends_with", self.closing, LONGEST_CLOSING),
        ):
            require(len(text) <= longest, f"{name} is over {longest:,} characters. Shorten it.")
            require(
                self.case is None or has_case(text, self.case),
                f"{name} is {text!r:.60}, which contradicts the case {self.case}. Write it in that case.",
            )
        return self

    @property
    def named(self) -> str:
        """Its rules, as a refusal lists them."""
        options = {
            "starts_with": self.opening,
            "ends_with": self.closing,
            "case": self.case,
            "only_words": self.only_words,
        }
        return ", ".join([*map(str, self.counts), *(name for name, value in options.items() if value)])

    def count_of(self, unit: str) -> Count | None:
        """Returns the count of a unit such as `words`, if there is one."""
        return next((count for count in self.counts if count.unit == unit), None)

    @property
    def drops_last_spaces(self) -> bool:
        """Whether whitespace at the end of a text can go, which a pattern might have counted."""
        return not self.count_of(PATTERN) and self.opening == self.opening.rstrip()

    def usual_length(self, usual: int, tokenize: Callable[[str], Sized]) -> int:
        """Returns a length in tokens with room for all that the rules ask. `usual` is that of a text without them."""
        fixed = len(tokenize(self.opening)) + len(tokenize(self.closing))
        if not (self.counts or self.closing):
            return usual + fixed
        needed = [count.least * _AMPLE_TOKENS.get(count.unit, _AMPLE_TOKENS_OF_A_MATCH) for count in self.counts]
        allowed = [
            count.most * _AMPLE_TOKENS[count.unit]
            for count in self.counts
            if count.most is not None and count.unit in _AMPLE_TOKENS and count.unit != "bullets"
        ]
        words = self.count_of("words")
        if words and words.most is not None:
            return words.most * _AMPLE_TOKENS["words"] + fixed + _SPARE_TOKENS
        ample = max([_TOKENS_OF_A_TEXT, *needed])
        return (ample if words else min([ample, *allowed])) + fixed + _SPARE_TOKENS
