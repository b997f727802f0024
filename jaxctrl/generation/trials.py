"""One method at several strengths, as rows of one batch, and what each strength does to the text."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from jaxctrl.generation.api import samples_of
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.job import Job
from jaxctrl.generation.prompts import encoded_with
from jaxctrl.generation.samples import Sample
from jaxctrl.metrics.perplexity import perplexity
from jaxctrl.models.reading import continuation_log_probs
from jaxctrl.support.results import Result

LEAST_CHAT_BASELINE = 8.0
"""A chat model gives its own replies a perplexity near 3, and a fluent one in another style several times that."""

_CLEAR_GAIN = 2.0
"""In standard errors."""


class TriedStrength(Result):
    """The mean score, the median perplexity and the mean Dist of one strength's samples, and how many failed."""

    strength: float
    score: float | None
    perplexity: float | None
    dist: float | None
    failed: int
    within_budget: bool
    method: str = "pplm"


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """`samples`, `scores` and `curve` have an entry for each strength, 0 first. `limit` is the perplexity's budget."""

    job: Job
    samples: list[list[Sample]]
    scores: list[list[float | None]]
    curve: list[TriedStrength]
    limit: float | None

    @property
    def name(self) -> str:
        method = str(self.job.settings["method"])
        return method + " and guide" * (method != "guided" and self.job.aim.guide is not None)

    @property
    def place(self) -> int:
        """Of the largest strength within the budget, or 0."""
        return max((index for index, step in enumerate(self.curve) if step.within_budget), default=0)

    @property
    def chosen(self) -> TriedStrength:
        return self.curve[self.place]

    @property
    def does_little(self) -> bool:
        """Whether the chosen samples score about as the plain ones with the same draws do. False without scores."""
        pairs = zip(self.scores[self.place], self.scores[0], strict=True)
        gains = [steered - plain for steered, plain in pairs if steered is not None and plain is not None]
        error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
        return bool(gains) and statistics.fmean(gains) <= _CLEAR_GAIN * error


def run_trial(job: Job, max_perplexity: float, on_progress: ProgressFn | None) -> Trial:
    strengths, every = job.strengths or [], list(samples_of(job, on_progress))
    scores = _likeness(job, every) if job.aim.pair and not job.aim.targets else [sample.score for sample in every]
    places = [slice(index, None, len(strengths)) for index in range(len(strengths))]
    samples, own_scores = [every[place] for place in places], [scores[place] for place in places]
    curve = [_measured(job, *each) for each in zip(strengths, samples, own_scores, strict=True)]
    baseline = curve[0].perplexity
    limit = baseline and max_perplexity * max(baseline, LEAST_CHAT_BASELINE * job.aim.of_reply)
    for step in curve:
        is_fluent = (step.perplexity or math.nan) <= (limit or math.nan)
        step.within_budget = not step.failed and is_fluent and (step.dist or 0) >= job.settings["min_dist"]
    return Trial(job, samples, own_scores, curve, limit)


def _likeness(job: Job, samples: Sequence[Sample]) -> list[float | None]:
    """How much likelier each token is after `like` than after `unlike`, as a mean of logs."""
    written = [sample.token_ids for sample in samples]

    def log_probs(side: str | None) -> list[np.ndarray]:
        prompts = [encoded_with(side, prompt, job.pretrained, job.settings) for prompt in job.prompts]
        return continuation_log_probs(job.pretrained.model, [prompts[each.prompt_index] for each in samples], written)

    wanted, unwanted = map(log_probs, job.aim.pair or ())
    return [float(np.mean(own - other)) if len(own) else None for own, other in zip(wanted, unwanted, strict=True)]


def _measured(job: Job, strength: float, samples: Sequence[Sample], scores: Sequence[float | None]) -> TriedStrength:
    def average(function: Callable[[list[float]], float], values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return function(known) if known else None

    perplexities = [perplexity(sample.plain_log_probs) for sample in samples if sample.plain_log_probs is not None]
    return TriedStrength(
        strength=strength,
        score=average(statistics.fmean, scores),
        perplexity=average(statistics.median, perplexities),
        dist=average(statistics.fmean, [sample.dist for sample in samples]),
        failed=sum(sample.failed for sample in samples),
        within_budget=False,
        method=str(job.settings["method"]),
    )
