"""One method at several strengths, as rows of one batch, and what each strength does to the text."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.engine.samples import Sample
from jaxctrl.evaluation import relevance
from jaxctrl.evaluation.metrics.perplexity import perplexity
from jaxctrl.evaluation.metrics.side_effects import planted_words, repetition
from jaxctrl.io.results import Result
from jaxctrl.models.reading import continuation_log_probs
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import encode_prompt
from jaxctrl.requests.spec import Config, Request

LEAST_CHAT_BASELINE = 8.0
"""A chat model gives its own replies a perplexity near 3, and a fluent one in another style several times that."""

_CLEAR_GAIN = 2.0
"""In standard errors."""

_TOLERATED_LOSS = 0.1
"""Of `follows` and of `answers`, which are shares."""

_NATS_A_TOKEN = 0.5
_CHAT_NATS_A_TOKEN = 1.0


class TriedStrength(Result):
    """The measures of one strength's samples, as `evaluate` takes them. `nats` is over those of strength 0."""

    strength: float
    score: float | None
    perplexity: float | None
    dist: float | None
    nats: float | None
    follows: float | None
    answers: float | None
    repetition: float | None
    planted_words: dict[str, float]
    failed: int
    within_budget: bool
    method: str

    @property
    def ranking(self) -> float:
        return -math.inf if self.score is None else self.score


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """`samples`, `scores` and `curve` have an entry for each strength, 0 first. `limit` is the perplexity's budget."""

    config: Config
    requests: list[Request]
    samples: list[list[Sample]]
    scores: list[list[float | None]]
    curve: list[TriedStrength]
    limit: float | None
    max_nats: float

    @property
    def name(self) -> str:
        method = self.config.method
        return method.name + " and guide" * (not method.proposes_plainly and self.config.objective.guide is not None)

    @property
    def place(self) -> int:
        """Of the best score within the budget, or without scores of the largest strength; 0 if none is within it."""
        within = [index for index, step in enumerate(self.curve) if step.within_budget and index]
        return max(within, key=lambda index: (self.curve[index].ranking, index), default=0)

    @property
    def chosen(self) -> TriedStrength:
        return self.curve[self.place]

    @property
    def does_little(self) -> bool:
        """Whether the chosen samples score about as the plain ones with the same draws do. False without scores."""
        gain, error = _paired(self.scores[self.place], self.scores[0])
        return gain is not None and gain <= _CLEAR_GAIN * error


class Limits(NamedTuple):
    """As `tune` takes them."""

    max_nats: float | None
    max_perplexity: float


def run_trial(
    planner: Planner, prompts: Any, strengths: Sequence[float], limits: Limits, on_progress: ProgressFn | None
) -> Trial:
    """A sample has the same random draws at every strength."""
    run = Run(planner, prompts, [{"strength": strength, "keep": None} for strength in strengths]).check()
    samples = [list[Sample]() for _ in strengths]
    every = run.samples(on_progress)
    for place, size in enumerate(run.sizes):
        samples[place % len(strengths)] += itertools.islice(every, size)
    config = planner.config({})
    requests = [run.request(place) for place in range(0, run.count, len(strengths))]
    has_description_alone = config.objective.descriptions and not (config.scorer or config.objective.text_scorers)
    is_chat = config.objective.reader.is_chat
    scores = [_likeness(requests, own) if has_description_alone else [each.score for each in own] for own in samples]
    relevances = [_relevance(config, own) for own in samples]
    curve = [_measured(config, *each, samples[0]) for each in zip(strengths, samples, scores, relevances, strict=True)]
    baseline = curve[0].perplexity
    limit = baseline and limits.max_perplexity * max(baseline, LEAST_CHAT_BASELINE * is_chat)
    usual_nats = statistics.fmean(each.length for each in requests) * (_CHAT_NATS_A_TOKEN if is_chat else _NATS_A_TOKEN)
    max_nats = limits.max_nats or usual_nats
    for step, own in zip(curve, relevances, strict=True):
        changes = [_paired(own[name], relevances[0][name]) for name in own]
        step.within_budget = (
            not step.failed
            and (step.nats or 0) <= max_nats
            and (step.perplexity or math.nan) <= (limit or math.nan)
            and (step.dist or 0) >= config.settings.output["min_dist"]
            and all((change or 0) >= -max(_TOLERATED_LOSS, _CLEAR_GAIN * error) for change, error in changes)
        )
    return Trial(config, requests, samples, scores, curve, limit, max_nats)


def _paired(values: Sequence[float | None], plain: Sequence[float | None]) -> tuple[float | None, float]:
    """The mean gain over the plain samples with the same draws, and its standard error."""
    gains = [new - old for new, old in zip(values, plain, strict=True) if new is not None and old is not None]
    error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
    return statistics.fmean(gains) if gains else None, error


def _relevance(config: Config, samples: Sequence[Sample]) -> dict[str, Sequence[Any]]:
    texts = [sample.prompt for sample in samples], [sample.continuation or "" for sample in samples]
    answers = relevance.answers(*texts) if config.objective.reader.is_chat else [None] * len(samples)
    return {"follows": relevance.follows(config.pretrained, *texts), "answers": answers}


def _likeness(requests: Sequence[Request], samples: Sequence[Sample]) -> list[float | None]:
    """How much likelier each token is after `like` than after `unlike`, as a mean of logs."""
    config = requests[0].config
    written = [sample.token_ids for sample in samples]

    def log_probs(side: str) -> list[np.ndarray]:
        prompts = [
            encode_prompt(each.prompt.content, config.pretrained, each.config.settings.prompting, side).token_ids
            for each in requests
        ]
        return continuation_log_probs(
            config.pretrained.model, [prompts[each.prompt_index] for each in samples], written
        )

    wanted, unwanted = map(log_probs, config.objective.descriptions or ())
    return [float(np.mean(own - other)) if len(own) else None for own, other in zip(wanted, unwanted, strict=True)]


def _measured(
    config: Config,
    strength: float,
    samples: Sequence[Sample],
    scores: Sequence[float | None],
    relevances: dict[str, Sequence[Any]],
    plain: Sequence[Sample],
) -> TriedStrength:
    def average(function: Callable[[list[float]], float], values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return function(known) if known else None

    perplexities = [perplexity(sample.plain_log_probs) for sample in samples if sample.plain_log_probs is not None]
    return TriedStrength(
        strength=strength,
        score=average(statistics.fmean, scores),
        perplexity=average(statistics.median, perplexities),
        dist=average(statistics.fmean, [sample.dist for sample in samples]),
        nats=_paired(*([sample.kl for sample in own] for own in (samples, plain)))[0],
        follows=average(statistics.fmean, relevances["follows"]),
        answers=average(statistics.fmean, relevances["answers"]),
        repetition=average(statistics.fmean, [repetition(each.prompt, each.continuation or "") for each in samples]),
        planted_words=planted_words(*([sample.continuation or "" for sample in own] for own in (samples, plain))),
        failed=sum(sample.failed for sample in samples),
        within_budget=False,
        method=config.method.name,
    )
