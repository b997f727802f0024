"""Generated samples, and the pieces in which they are streamed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.constraints.shapes.shape import Shape
from jaxctrl.requests.records import SAMPLE_FIELDS
from jaxctrl.settings import Values

FORMAT = 4

FinishReason = Literal["length", "end_of_text", "stop", "failed"]


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One continuation of one prompt. A failed sample has no text, tokens, score or dist.

    Attributes:
        token_ids: The new tokens, without the end-of-text token that stopped them.
        score: The attribute's score, or None if there is none that scores.
        dist: The mean of Dist-1, -2 and -3 over `text`.
        losses: The loss before each update of each new token.
        log_probs: Of each new token under the method's distribution, before the sampler shapes it.
        fields: The other fields of the prompt's record.
        origin: The settings, model and version that reproduce it.
        tokens: With the option `log_probs`, the text that each new token adds.
        plain_log_probs: With that option, of each new token under the unsteered model.
        kl: With that option or a budget, what steering cost, in nats from the unsteered model.
        guarantee_kl: Likewise, what required and banned words and endings cost on top of that.
        choice_probs: With `choices`, the probability of each.
    """

    prompt: str
    continuation: str | None
    token_ids: list[int]
    score: float | None
    dist: float | None
    prompt_index: int
    sample_index: int
    finish_reason: FinishReason
    losses: Float[np.ndarray, "tokens updates"] = dataclasses.field(repr=False)
    log_probs: Float[np.ndarray, "tokens"] = dataclasses.field(repr=False)
    fields: Mapping[str, object] = dataclasses.field(repr=False)
    origin: Values = dataclasses.field(repr=False)
    tokens: list[str] | None = dataclasses.field(default=None, repr=False)
    plain_log_probs: Float[np.ndarray, "tokens"] | None = dataclasses.field(default=None, repr=False)
    kl: float | None = None
    guarantee_kl: float | None = None
    choice_probs: dict[str, float] | None = None
    shape: Shape | None = dataclasses.field(default=None, repr=False)

    @property
    def text(self) -> str | None:
        """The prompt and its continuation."""
        return None if self.continuation is None else self.prompt + self.continuation

    @property
    def value(self) -> Any:
        """With a schema, the parsed JSON or the pydantic object. With a pattern or choices, the text.

        With tools, the assistant's message, with its `content` and its `tool_calls`.
        """
        return None if self.shape is None or self.continuation is None else self.shape.value(self.continuation)

    @property
    def failed(self) -> bool:
        """Whether it met a number that is not finite."""
        return self.finish_reason == "failed"

    def record(self) -> Values:
        """Returns the object that `--json` prints."""
        own = {name: getattr(self, name) for name in SAMPLE_FIELDS}
        if self.shape:
            own["value"] = None if self.continuation is None else self.shape.plain_value(self.continuation)
        if self.shape and self.shape.choices:
            own["choice_probs"] = self.choice_probs
        if self.plain_log_probs is not None or self.origin["settings"]["budget"] is not None:
            own["kl"] = self.kl
            own["guarantee_kl"] = self.guarantee_kl
        if self.plain_log_probs is not None:
            own["tokens"] = self.tokens
            own["log_probs"] = self.log_probs.tolist()
            own["plain_log_probs"] = self.plain_log_probs.tolist()
        return {"format": FORMAT, "job": self.origin["job"], **own, **self.fields, **self.origin}


class Token(NamedTuple):
    """One token of a text.

    Attributes:
        text: What it adds. A character of several tokens goes to the last of them.
        nats: What steering cost at it.
        alternatives: The likeliest tokens in its place, as bytes, with their log-probabilities.
        part: Its own bytes, if they are no whole characters.
        losses: The method's loss before each of its updates.
    """

    text: str
    log_prob: float | None
    nats: float = 0.0
    alternatives: Sequence[tuple[bytes, float]] = ()
    part: bytes | None = None
    losses: Sequence[float] = ()


@dataclasses.dataclass(frozen=True)
class Piece:
    """Some whole characters of a sample. Its pieces join to its `continuation`, unless it fails.

    Attributes:
        sample: The finished sample on its last piece, whose text may be empty. None on all others.
        request: What `Engine.submit` returned for it.
        tokens: For the server alone, those that spell the text.
    """

    prompt_index: int
    sample_index: int
    text: str
    sample: Sample | None = dataclasses.field(default=None, repr=False)
    request: int = 0
    tokens: Sequence[Token] = dataclasses.field(default=(), repr=False)

    @classmethod
    def last(cls, sample: Sample, request: int, shown: int = 0) -> Self:
        """Makes the piece with what is left of a sample after its first `shown` characters."""
        return cls(sample.prompt_index, sample.sample_index, (sample.continuation or "")[shown:], sample, request)
