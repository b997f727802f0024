"""One sample as a client receives it, cut at the protocol's stops."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

from jaxctrl.engine.samples import Piece, Sample, Token
from jaxctrl.serving.limits import allow


class Delta(NamedTuple):
    """More of a choice's text, which begins at `offset`. The last has a `finish_reason`."""

    choice: int
    text: str
    tokens: Sequence[Token]
    offset: int = 0
    finish_reason: str | None = None
    sample: Sample | None = None

    @classmethod
    def joined(cls, deltas: Sequence[Self]) -> Self:
        """Joins the deltas of one choice."""
        tokens = [token for delta in deltas for token in delta.tokens]
        return deltas[-1]._replace(text="".join(delta.text for delta in deltas), tokens=tokens, offset=0)


class Choice:
    """Holds back what may turn out to begin a stop. `offset` is the length of an echoed prompt."""

    def __init__(self, index: int, stops: Sequence[str], offset: int) -> None:
        self._index = index
        self._stops = stops
        self._offset = offset
        self._text = ""
        self._tokens: list[Token] = []
        self.is_over = False
        self.written = 0

    def add(self, piece: Piece) -> Delta:
        """Takes a piece, and returns what can now be sent."""
        sample = piece.sample
        allow(
            not (sample and sample.failed), "A number was not finite. Lower the strength or the step size.", "strength"
        )
        self._text += piece.text
        self._tokens = [*self._tokens, *piece.tokens]
        self.written += len(piece.tokens)
        starts = [0, *itertools.accumulate(len(token.text) for token in self._tokens)]
        if found := [place for stop in self._stops if (place := self._text.find(stop)) >= 0]:
            return self._taken(min(found), sum(start < min(found) for start in starts[:-1]), "stop", sample)
        if sample:
            self.written = max(self.written, len(sample.token_ids))
            is_cut_off = sample.finish_reason == "length" and not sample.shape
            return self._taken(len(self._text), len(self._tokens), "length" if is_cut_off else "stop", sample)
        safe = self._before_any_stop()
        count = sum(end <= safe for end in starts[1:])
        return self._taken(starts[count], count, None, None)

    def _before_any_stop(self) -> int:
        begun = (size for stop in self._stops for size in range(1, len(stop)) if self._text.endswith(stop[:size]))
        return len(self._text) - max(begun, default=0)

    def _taken(self, characters: int, tokens: int, reason: str | None, sample: Sample | None) -> Delta:
        delta = Delta(self._index, self._text[:characters], self._tokens[:tokens], self._offset, reason, sample)
        self._text = self._text[characters:]
        self._tokens = self._tokens[tokens:]
        self._offset += characters
        self.is_over = reason is not None
        return delta
