"""One sample as a client receives it: cut at the protocol's stops, and parted into words and calls."""

import itertools
import uuid
from collections.abc import Sequence
from typing import NamedTuple, Self

from jaxctrl.engine.samples import Piece, Sample, Token
from jaxctrl.models.tool_calls import Call, CallFormat
from jaxctrl.serving.limits import allow


class CallDelta(NamedTuple):
    """More of the arguments of the call at this `place`. The first has the call's `id` and `name`."""

    place: int
    arguments: str
    id: str = ""
    name: str = ""


class Delta(NamedTuple):
    """More of a choice's text, which begins at `offset`, or of its calls. The last has a `finish_reason`."""

    choice: int
    text: str
    tokens: Sequence[Token]
    offset: int = 0
    finish_reason: str | None = None
    sample: Sample | None = None
    calls: Sequence[CallDelta] = ()

    @classmethod
    def joined(cls, deltas: Sequence[Self]) -> Self:
        """Joins the deltas of one choice."""
        calls: list[CallDelta] = []
        for call in itertools.chain.from_iterable(delta.calls for delta in deltas):
            if call.name:
                calls.append(call)
            else:
                calls[-1] = calls[-1]._replace(arguments=calls[-1].arguments + call.arguments)
        tokens = [token for delta in deltas for token in delta.tokens]
        return deltas[-1]._replace(text="".join(delta.text for delta in deltas), tokens=tokens, offset=0, calls=calls)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to send."""
        return not (self.text or self.tokens or self.calls or self.finish_reason)


class Choice:
    """Holds back what may turn out to begin a stop. `offset` is the length of an echoed prompt."""

    def __init__(self, index: int, stops: Sequence[str], offset: int = 0) -> None:
        self._index = index
        self._stops = stops
        self._offset = offset
        self._text = ""
        self._tokens: list[Token] = []
        self.is_over = False
        self.written = 0

    def add(self, piece: Piece) -> Delta:
        """Takes a piece, and returns what can now be sent."""
        self._count(piece)
        self._text += piece.text
        self._tokens = [*self._tokens, *piece.tokens]
        starts = [0, *itertools.accumulate(len(token.text) for token in self._tokens)]
        if found := [place for stop in self._stops if (place := self._text.find(stop)) >= 0]:
            return self._taken(min(found), sum(start < min(found) for start in starts[:-1]), "stop", piece.sample)
        if sample := piece.sample:
            is_cut_off = sample.finish_reason == "length" and not sample.shape
            return self._taken(len(self._text), len(self._tokens), "length" if is_cut_off else "stop", sample)
        safe = _before_any_stop(self._text, self._stops)
        count = sum(end <= safe for end in starts[1:])
        return self._taken(starts[count], count, None, None)

    def _count(self, piece: Piece) -> None:
        self.written += len(piece.tokens)
        if sample := piece.sample:
            allow(not sample.failed, "A number was not finite. Lower the strength or the step size.", "strength")
            self.written = max(self.written, len(sample.token_ids))

    def _taken(self, characters: int, tokens: int, reason: str | None, sample: Sample | None) -> Delta:
        delta = Delta(self._index, self._text[:characters], self._tokens[:tokens], self._offset, reason, sample)
        self._text = self._text[characters:]
        self._tokens = self._tokens[tokens:]
        self._offset += characters
        self.is_over = reason is not None
        return delta


class CallingChoice(Choice):
    """A reply that may call tools. A stop can end its words, and never a call."""

    def __init__(self, index: int, stops: Sequence[str], spelling: CallFormat) -> None:
        super().__init__(index, stops)
        self._spelling = spelling
        self._sent_calls: list[Call] = []

    def add(self, piece: Piece) -> Delta:
        self._count(piece)
        self._text += piece.text
        sample = piece.sample
        content, calls = self._spelling.read(self._text, is_whole=sample is not None)
        reason = _reason_of_a_reply(sample, calls) if sample else None
        if found := [place for stop in self._stops if (place := content.find(stop)) >= 0]:
            content = content[: min(found)]
            calls = []
            reason = "stop"
        elif not (sample or calls):
            content = content[: _before_any_stop(content, self._stops)]

        delta = Delta(self._index, content[self._offset :], piece.tokens, 0, reason, sample, self._new(calls))
        self._offset = len(content)
        self._sent_calls = calls
        self.is_over = reason is not None
        return delta

    def _new(self, calls: list[Call]) -> list[CallDelta]:
        deltas = []
        for place, call in enumerate(calls):
            if place >= len(self._sent_calls):
                deltas.append(CallDelta(place, call.arguments, f"call_{uuid.uuid4().hex[:24]}", call.name))
            elif more := call.arguments.removeprefix(self._sent_calls[place].arguments):
                deltas.append(CallDelta(place, more))
        return deltas


def _reason_of_a_reply(sample: Sample, calls: list[Call]) -> str:
    if calls:
        return "tool_calls"
    is_cut_off = sample.finish_reason == "length" and sample.shape and sample.shape.may_be_words
    return "length" if is_cut_off else "stop"


def _before_any_stop(text: str, stops: Sequence[str]) -> int:
    begun = (size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
    return len(text) - max(begun, default=0)
