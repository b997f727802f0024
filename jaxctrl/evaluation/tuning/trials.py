"""One method at several strengths, as rows of one batch, and what each strength does to the text."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxctrl.engine.runs import ProgressFn, Run
from jaxctrl.engine.samples import Sample
from jaxctrl.evaluation import relevance
from jaxctrl.evaluation.metrics.perplexity import perplexity
from jaxctrl.evaluation.metrics.side_effects import planted_words, repetition
from jaxctrl.evaluation.sweep import Change, Point, Scores, Sweep, all_at_once, sweep
from jaxctrl.io.results import Result
from jaxctrl.models.reading import continuation_log_probs
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import encode_prompt
from jaxctrl.requests.request import Request
from jaxctrl.requests.spec import Spec
from jaxctrl.targets.objective import lead_ins
from jaxctrl.targets.signals import SCORES, Signal

LEAST_CHAT_BASELINE = 8.0
"""A chat model gives its own replies a perplexity near 3, and a fluent one in another style several times that."""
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
        """The score, or without one the lowest."""
        return -math.inf if self.score is None else self.score


class Limits(NamedTuple):
    """The most nats, and the largest perplexity. In `tune`'s arguments that is a multiple of the plain samples'."""

    max_nats: float | None
    max_perplexity: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """What one method did. `samples`, `curve` and `broken` have an entry for each strength, 0 first.

    Attributes:
        requests: One for each prompt.
        broken: The names of the limits that the strength broke.
    """

    spec: Spec
    requests: list[Request]
    sweep: Sweep
    samples: list[list[Sample]]
    curve: list[TriedStrength]
    broken: list[list[str]]
    limits: Limits

    @property
    def name(self) -> str:
        """The method, for people."""
        has_guide = not self.spec.kind.proposes_plainly and self.spec.taking(Signal.WEIGHTS)
        return f"{self.spec.method} and guide" if has_guide else self.spec.method

    @property
    def place(self) -> int:
        """That of the best score within the limits, or without scores of the largest strength; 0 if there is none."""
        within = [index for index, step in enumerate(self.curve) if step.within_budget and index]
        return max(within, key=lambda index: (self.curve[index].ranking, index), default=0)

    @property
    def chosen(self) -> TriedStrength:
        """The measures of the best strength."""
        return self.curve[self.place]

    @property
    def does_little(self) -> bool:
        """Whether the chosen samples score about as the plain ones with the same draws do. False without scores."""
        gain = self.sweep.gain([self.sweep.plain, *self.sweep.points][self.place])
        return gain.mean is not None and not gain.is_clear_gain()


def run_trial(
    planner: Planner, prompts: object, strengths: Sequence[float], limits: Limits, on_progress: ProgressFn | None
) -> Trial:
    """Tries a planner's method at strength 0 and at each of these. A sample has the same draws at every strength."""
    spec = planner.spec()
    requests = Run(planner, prompts).requests
    samples: list[list[Sample]] = []

    def measure(strengths: Sequence[float]) -> list[Point]:
        samples.extend(_written(planner, prompts, strengths, on_progress))
        return [
            Point(strength, _scores(spec, requests, written), [sample.kl for sample in written])
            for strength, written in zip(strengths, samples, strict=True)
        ]

    swept = sweep(measure, all_at_once(strengths))
    relevances = [_relevance(spec, written) for written in samples]
    curve = [
        _measured(spec, swept, point, written, of_prompts, samples[0])
        for point, written, of_prompts in zip([swept.plain, *swept.points], samples, relevances, strict=True)
    ]
    limits = _absolute(limits, spec, requests, curve[0])
    broken = [_broken(spec, limits, step, own, relevances[0]) for step, own in zip(curve, relevances, strict=True)]
    for step, names in zip(curve, broken, strict=True):
        step.within_budget = not names
    return Trial(spec, requests, swept, samples, curve, broken, limits)


def _written(
    planner: Planner, prompts: object, strengths: Sequence[float], on_progress: ProgressFn | None
) -> list[list[Sample]]:
    run = Run(planner, prompts, [{"strength": strength, "keep": None} for strength in strengths])
    by_strength: list[list[Sample]] = [[] for _ in strengths]
    samples = run.samples(on_progress)
    for place, request in enumerate(run.requests):
        by_strength[place % len(strengths)] += itertools.islice(samples, request.spec.samples)
    return by_strength


def _absolute(limits: Limits, spec: Spec, requests: Sequence[Request], plain: TriedStrength) -> Limits:
    """Fills in the usual nats, and multiplies out the perplexity."""
    length = statistics.fmean(request.length for request in requests)
    max_nats = limits.max_nats or length * (_CHAT_NATS_A_TOKEN if spec.chat else _NATS_A_TOKEN)
    if plain.perplexity is None or limits.max_perplexity is None:
        return Limits(max_nats, None)
    baseline = max(plain.perplexity, LEAST_CHAT_BASELINE) if spec.chat else plain.perplexity
    return Limits(max_nats, limits.max_perplexity * baseline)


def _broken(
    spec: Spec, limits: Limits, step: TriedStrength, of_prompts: Mapping[str, Scores], plain: Mapping[str, Scores]
) -> list[str]:
    holds = {
        "failed samples": not step.failed,
        "nats": (step.nats or 0) <= (limits.max_nats or math.inf),
        "perplexity": (step.perplexity or math.nan) <= (limits.max_perplexity or math.nan),
        "dist": (step.dist or 0) >= spec.min_dist,
    }
    for name, values in of_prompts.items():
        holds[name] = not Change.between(plain[name], values).is_clear_loss(_TOLERATED_LOSS)
    return [name for name, is_held in holds.items() if not is_held]


def _relevance(spec: Spec, samples: Sequence[Sample]) -> dict[str, Scores]:
    prompts = [sample.prompt for sample in samples]
    texts = [sample.continuation or "" for sample in samples]
    answers = relevance.answers(prompts, texts) if spec.chat else [None] * len(samples)
    return {"follows": relevance.follows(spec.pretrained, prompts, texts), "answers": answers}


def _scores(spec: Spec, requests: Sequence[Request], samples: Sequence[Sample]) -> Scores:
    """Returns the samples' scores. A description gives none, so it goes by how much likelier it makes each token."""
    descriptions = lead_ins(spec.uses)
    if descriptions is None or spec.offering(SCORES):
        return [sample.score for sample in samples]

    def log_probs(description: str) -> list[np.ndarray]:
        prompts = [encode_prompt(each.prompt.content, each.spec, description) for each in requests]
        before = [prompts[sample.prompt_index].token_ids for sample in samples]
        return continuation_log_probs(spec.pretrained.model, before, [sample.token_ids for sample in samples])

    pairs = zip(*map(log_probs, descriptions), strict=True)
    return [float(np.mean(wanted - unwanted)) if len(wanted) else None for wanted, unwanted in pairs]


def _measured(
    spec: Spec,
    swept: Sweep,
    point: Point,
    samples: Sequence[Sample],
    of_prompts: Mapping[str, Scores],
    plain: Sequence[Sample],
) -> TriedStrength:
    def average(function: Callable[[list[float]], float], values: Scores) -> float | None:
        known = [value for value in values if value is not None]
        return function(known) if known else None

    perplexities = [perplexity(sample.plain_log_probs) for sample in samples if sample.plain_log_probs is not None]
    texts = [sample.continuation or "" for sample in samples]
    return TriedStrength(
        strength=point.strength,
        score=average(statistics.fmean, point.scores),
        perplexity=average(statistics.median, perplexities),
        dist=average(statistics.fmean, [sample.dist for sample in samples]),
        nats=swept.cost(point),
        follows=average(statistics.fmean, of_prompts["follows"]),
        answers=average(statistics.fmean, of_prompts["answers"]),
        repetition=average(statistics.fmean, [repetition(each.prompt, each.continuation or "") for each in samples]),
        planted_words=planted_words(texts, [sample.continuation or "" for sample in plain]),
        failed=sum(sample.failed for sample in samples),
        within_budget=False,
        method=spec.method,
    )
