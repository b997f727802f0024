"""A classifier or a function as a target. It needs no training: it chooses among finished texts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from jaxctrl.errors import require
from jaxctrl.io.sources import split_label
from jaxctrl.targets.contract import Target, TextScores, split_weight
from jaxctrl.targets.scorers import Scorer, ScorerLike, with_one_label
from jaxctrl.targets.signals import Signal

FUNCTION = "<function "
"""A file can hold only a function's name, which begins with this."""

_LEAST_PROBABILITY = 1e-9
_EXPONENT = 3.0
_LOG_WEIGHT_A_DEVIATION = 3.0


@dataclasses.dataclass(frozen=True, eq=False)
class TextScorer(Target):
    """A classifier's label, or a function of a text."""

    score_meaning = "the log of the scorer's probability, or a function's own value"

    scorer: Scorer

    @classmethod
    def parse(cls, given: ScorerLike, prefer_paper: bool = False) -> Self:
        """Reads `MODEL:LABEL[@WEIGHT]`, or takes a function."""
        if not isinstance(given, str):
            scorer = with_one_label(given)
            return cls(f"{FUNCTION}{scorer.name}>", scorer, option="scorer")
        require(not given.startswith(FUNCTION), f"No file can hold {given}. Pass it again from Python, as scorer=.")
        source, weight = split_weight(given)
        return cls(source, with_one_label(source), option="scorer", weight=weight)

    @property
    def signals(self) -> Signal:
        return Signal.TEXT_SCORE

    def text_scores(self, texts: Sequence[str], is_avoided: bool) -> TextScores:
        """Rates the texts. Scores of an unknown scale count in standard deviations among them."""
        values = self.scorer.rate(texts)[:, 0]
        if self.scorer.are_probabilities:
            scores = np.log(np.maximum(1 - values if is_avoided else values, _LEAST_PROBABILITY))
            return TextScores(scores, _EXPONENT * scores)
        scores = -values if is_avoided else values
        if not np.ptp(scores):
            return TextScores(scores, np.zeros_like(scores))
        return TextScores(scores, _LOG_WEIGHT_A_DEVIATION * (scores - scores.mean()) / scores.std())

    def contents(self) -> object:
        return self.scorer.digest(), self.scorer.labels

    def portable(self) -> Self:
        name, label = split_label(self.source)
        if not Path(name).is_dir():
            return self
        return dataclasses.replace(self, source=f"{Path(name).absolute()}:{label or self.scorer.labels[0]}")
