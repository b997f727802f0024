"""Finds the strongest steering that still reads well, trying all strengths as rows of one batch."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from jaxctrl.constraints.rules import Rules
from jaxctrl.errors import require
from jaxctrl.generation import tuning_page
from jaxctrl.generation.api import samples_of
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.controls import Control, write_control
from jaxctrl.generation.job import Job
from jaxctrl.generation.options import Options, Output
from jaxctrl.generation.origin import recorded_settings, recorded_targets
from jaxctrl.generation.prompts import PromptsLike
from jaxctrl.generation.request import prepare
from jaxctrl.generation.samples import Sample
from jaxctrl.metrics.perplexity import perplexity
from jaxctrl.support import devices
from jaxctrl.support.atomic import require_new
from jaxctrl.support.results import Result
from jaxctrl.support.settings import check
from jaxctrl.targets.ordinary_text import ordinary_sentences

STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_DEFAULT_PROMPTS, _PROMPT_WORDS = 8, 3


class TriedStrength(Result):
    """The mean score, the median perplexity and the mean Dist of one strength's samples, and how many failed."""

    strength: float
    score: float | None
    perplexity: float | None
    dist: float | None
    failed: int
    within_budget: bool


class Tuning(NamedTuple):
    """The chosen strength, the files written, and a row of measures for each strength."""

    strength: float
    control: Path
    page: Path
    curve: list[TriedStrength]


def tune(
    prompts: PromptsLike | None,
    out: str | Path,
    *,
    page: str | Path | None = None,
    strengths: Sequence[float] = STRENGTHS,
    max_perplexity: float = 1.5,
    on_progress: ProgressFn | None = None,
    **options: Unpack[Options],
) -> Tuning:
    """Saves the largest strength within the budget as a control for `generate`, and a page that shows them all.

    Args:
        prompts: As for `generate`, or None for eight ordinary openings.
        out: The control's file.
        page: The HTML page; by default beside the control.
        strengths: What to try. 0 is always added, as the baseline.
        max_perplexity: The budget for median perplexity under the unsteered model, as a multiple of the baseline's.
        on_progress: Is told how far the samples are.
        **options: Those of `generate`. `min_dist` is the budget for repetition, and `samples` is for each
            prompt and strength. A control names your own attributes and method, which you pass again with it.
    """
    out, page = Path(out), Path(page) if page else Path(out).with_suffix(".html")
    require(out.absolute() != page.absolute(), f"The control and the page cannot both be {out}. Rename one.")
    for path in (out, page):
        require_new(path)
    check("max_perplexity", max_perplexity, float, gt=0)
    for strength in strengths:
        check("strength", strength, float, ge=0)
    tried = sorted({0.0, *map(float, strengths)})
    require(len(tried) > 1, "Give at least one strength above 0.")
    require(options.get("method") != "plain", "Plain sampling has no strength. Choose another method.")
    openings = [" ".join(sentence.split()[:_PROMPT_WORDS]) for sentence in ordinary_sentences()[:_DEFAULT_PROMPTS]]
    method = {} if options.get("control") else {"method": "pplm"}
    fixed = {"strength": 1.0, "keep": None, "log_probs": True}
    job = prepare(openings if prompts is None else prompts, {**method, **options, **fixed}, tried)
    samples = list(samples_of(job, on_progress))
    groups = [samples[index :: len(tried)] for index in range(len(tried))]
    curve = list(map(_measured, tried, groups))
    limit, min_dist = max_perplexity * (curve[0].perplexity or math.nan), job.settings["min_dist"]
    for step in curve:
        step.within_budget = not step.failed and (step.perplexity or math.nan) <= limit and (step.dist or 0) >= min_dist
    chosen = max((step.strength for step in curve if step.within_budget), default=0.0)
    if devices.is_leader():
        tuning_page.write_page(page, job, curve, groups, chosen=chosen, max_perplexity=max_perplexity)
        if chosen:
            write_control(out, _control(job, chosen))
    require(
        chosen,
        f"No strength above 0 is within the budget, so no control was saved; {page} shows the samples. "
        "Try lower strengths, or widen the budget.",
    )
    return Tuning(chosen, out, page, curve)


def _measured(strength: float, samples: Sequence[Sample]) -> TriedStrength:
    def average(function: Any, values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return function(known) if known else None

    perplexities = [perplexity(sample.plain_log_probs) for sample in samples if sample.plain_log_probs is not None]
    return TriedStrength(
        strength=strength,
        score=average(statistics.fmean, [sample.score for sample in samples]),
        perplexity=average(statistics.median, perplexities),
        dist=average(statistics.fmean, [sample.dist for sample in samples]),
        failed=sum(sample.failed for sample in samples),
        within_budget=False,
    )


def _control(job: Job, strength: float) -> Control:
    name, settings = job.pretrained.name, recorded_settings(job.settings) | {"strength": strength}
    if job.settings["ban"]:  # The words of a file are copied in.
        settings["ban"] = [", ".join(Rules.of(banned=job.settings["ban"]).banned) + ","]
    return Control(
        str(Path(name).absolute()) if Path(name).is_dir() else name,
        job.pretrained.fingerprint,
        recorded_targets([target.portable() for target in job.aim.targets]),
        {
            name: value
            for name, value in settings.items()
            if name not in Output.__annotations__ and name != "date" and (name != "edition" or job.aim.of_reply)
        },
    )
