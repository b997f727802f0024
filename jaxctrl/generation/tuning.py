"""Finds the method and the strength that steer most while the text still reads well."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from jaxctrl.constraints.rules import Rules
from jaxctrl.errors import require
from jaxctrl.generation import auto, trained, tuning_page
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.controls import Control, write_control
from jaxctrl.generation.job import Job
from jaxctrl.generation.options import CheckedOptions, Options, Output
from jaxctrl.generation.origin import recorded_settings, recorded_targets
from jaxctrl.generation.prompts import PromptsLike
from jaxctrl.generation.request import prepare
from jaxctrl.generation.trials import Trial, TriedStrength, run_trial
from jaxctrl.support import devices
from jaxctrl.support.atomic import require_new
from jaxctrl.support.settings import check
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.ordinary_text import ORDINARY_QUESTIONS, ordinary_openings

logger = logging.getLogger(__name__)

STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_DEFAULT_PROMPTS = 8


class Tuning(NamedTuple):
    """The chosen strength, the files written, and a row of measures for each strength of the chosen method."""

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
    """Saves the best method and strength as a control for `generate`, and a page that shows them all.

    Each method gets its largest strength within the budget, and the highest score then wins. Given a `method`, a
    control or a method's own settings, it tries that one alone.

    Args:
        prompts: As for `generate`, or None for eight ordinary openings or questions.
        out: The control's file.
        page: The HTML page; by default beside the control.
        strengths: What to try. 0 is always added, as the baseline.
        max_perplexity: The budget for median perplexity under the unsteered model, as a multiple of the baseline's.
            In a chat the baseline counts as at least 8, which leaves room for another style.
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
    if prompts is None:
        is_chat = options.get("chat") or options.get("system") is not None
        prompts = list(ORDINARY_QUESTIONS) if is_chat else ordinary_openings(_DEFAULT_PROMPTS)
    trials, fixed = list[Trial](), {"strength": 1.0, "keep": None, "log_probs": True}
    for method in _methods(options):
        loaded = {"model": trials[0].job.pretrained, "shards": 1} if trials else {}
        job = prepare(prompts, {**options, **method, **fixed, **loaded}, tried)
        trials.append(run_trial(job, max_perplexity, on_progress))
    best = max(
        trials, key=lambda trial: (trial.place > 0, -math.inf if trial.chosen.score is None else trial.chosen.score)
    )
    if devices.is_leader():
        tuning_page.write_page(page, trials, best, out)
        if best.place:
            write_control(out, _control(best.job, best.chosen.strength))
    require(
        best.place,
        f"No strength above 0 is within the budget, so no control was saved; {page} shows the samples. "
        "Try lower strengths, or widen the budget.",
    )
    _explain(trials, best)
    return Tuning(best.chosen.strength, out, page, best.curve)


def _methods(options: Mapping[str, Any]) -> list[dict[str, str]]:
    """The options that choose each."""
    given = CheckedOptions.of(options).given()
    if given.get("control") or "method" in given:
        return [{}]
    names = auto.worth_trying(given, parse_targets(given, prefer_paper=bool(given.get("preset"))))
    return [{"method": name} for name in names]


def _explain(trials: Sequence[Trial], best: Trial) -> None:
    for trial in trials if len(trials) > 1 else ():
        step, verdict = trial.chosen, "chosen" if trial is best else "passed over"
        score = math.nan if step.score is None else step.score
        logger.info("%s, %s: a score of %.3g at strength %g.", trial.name, verdict, score, step.strength)
    if best.does_little:
        logger.warning(
            "At strength %g the samples do not clearly score above plain ones. Read the page; then raise "
            "--max-perplexity or --samples, or try other strengths or targets.",
            best.chosen.strength,
        )


def _control(job: Job, strength: float) -> Control:
    name, settings = job.pretrained.name, recorded_settings(job.settings) | {"strength": strength}
    if job.settings["ban"]:  # The words of a file are copied in.
        settings["ban"] = [", ".join(Rules.of(banned=job.settings["ban"]).banned) + ","]
    settings |= {option: str(Path(folder).absolute()) for option, folder in trained.folders(settings).items()}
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
