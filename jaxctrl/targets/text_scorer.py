"""A classifier or a function as a target. It needs no training: it chooses among finished texts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.io.sources import split_label
from jaxctrl.targets.contract import Target, split_weight
from jaxctrl.targets.scorers import Scorer, with_one_label

FUNCTION = "<function "
"""A file can hold only a function's name, which begins with this."""

_LEAST_PROBABILITY = 1e-9
_EXPONENT = 3.0
_LOG_WEIGHT_A_DEVIATION = 3.0


@dataclasses.dataclass(frozen=True, eq=False)
class TextScorer(Target):
    score_meaning = "the log of the scorer's probability, or a function's own value"
    steers = False

    scorer: Scorer

    @classmethod
    def parse(cls, given: Any, prefer_paper: bool = False) -> Self:
        """Reads `MODEL:LABEL[@WEIGHT]`, or takes a function."""
        if not isinstance(given, str):
            scorer = with_one_label(given)
            return cls(f"{FUNCTION}{scorer.name}>", scorer, option="scorer")
        require(not given.startswith(FUNCTION), f"No file can hold {given}. Pass it again from Python, as scorer=.")
        source, weight = split_weight(given)
        return cls(source, with_one_label(source), option="scorer", weight=weight)

    def scores(self, texts: Sequence[str]) -> Float[np.ndarray, "texts"]:
        """Higher for a better text, whether or not the target is avoided."""
        values = self.scorer.rate(texts)[:, 0]
        if not self.scorer.are_probabilities:
            return -values if self.avoided else values
        return np.log(np.maximum(1 - values if self.avoided else values, _LEAST_PROBABILITY))

    def log_weights(self, scores: Float[np.ndarray, "texts"]) -> Float[np.ndarray, "texts"]:
        """At a strength of 1. Scores of an unknown scale count in standard deviations among the texts."""
        if self.scorer.are_probabilities:
            return _EXPONENT * scores
        return _LOG_WEIGHT_A_DEVIATION * (scores - scores.mean()) / scores.std() if np.ptp(scores) else 0 * scores

    def contents(self) -> Any:
        return self.scorer.digest(), self.scorer.labels

    def portable(self) -> Self:
        name, label = split_label(self.source)
        source = f"{Path(name).absolute()}:{label or self.scorer.labels[0]}" if Path(name).is_dir() else self.source
        return dataclasses.replace(self, source=source)
