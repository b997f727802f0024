"""Generated samples, and the choice of the best among them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxctrl.generation.sample_log import FORMAT

_OWN_FIELDS = (
    "prompt",
    "text",
    "continuation",
    "token_ids",
    "score",
    "dist",
    "prompt_index",
    "sample_index",
    "finish_reason",
)
RESERVED_FIELDS = {*_OWN_FIELDS, "format", "job", "settings", "model", "backend", "dtype", "version"}


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One continuation of one prompt. A failed sample has no text, tokens, score or dist.

    Attributes:
        token_ids: The new tokens, without the end-of-text token that stopped them.
        score: The attribute's score, or None without a topic or head.
        dist: The mean of Dist-1, -2 and -3 over `text`.
        losses: The loss before each update of each new token.
        log_probs: Of each new token under the method's distribution, before the sampler shapes it.
        fields: The other fields of the prompt's record.
        origin: The settings, model and version that reproduce it.
    """

    prompt: str
    continuation: str | None
    token_ids: list[int]
    score: float | None
    dist: float | None
    prompt_index: int
    sample_index: int
    finish_reason: Literal["length", "end_of_text", "failed"]
    losses: Float[np.ndarray, "tokens updates"] = dataclasses.field(repr=False)
    log_probs: Float[np.ndarray, "tokens"] = dataclasses.field(repr=False)
    fields: Mapping[str, Any] = dataclasses.field(repr=False)
    origin: Mapping[str, Any] = dataclasses.field(repr=False)

    @property
    def text(self) -> str | None:
        """The prompt and its continuation."""
        return None if self.continuation is None else self.prompt + self.continuation

    @property
    def failed(self) -> bool:
        return self.finish_reason == "failed"

    def record(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        own = {name: getattr(self, name) for name in _OWN_FIELDS}
        return {"format": FORMAT, "job": self.origin["job"], **own, **self.fields, **self.origin}


def best(samples: Sequence[Sample], keep: int, min_dist: float) -> list[Sample]:
    """The `keep` best by score among those that reach `min_dist`, and then every failure.

    If too few reach it, the least repetitive of the others make up the number.
    """

    def rank(sample: Sample) -> tuple[float, float]:
        return min(sample.dist or 0.0, min_dist), sample.score or 0.0

    ranked = sorted((sample for sample in samples if not sample.failed), key=rank, reverse=True)
    return ranked[:keep] + [sample for sample in samples if sample.failed]
