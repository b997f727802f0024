"""Finds the method and the strength that steer most while the text still reads well."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from jaxctrl.engine.runs import ProgressFn
from jaxctrl.errors import require
from jaxctrl.evaluation.tuning.page import write_page
from jaxctrl.evaluation.tuning.trials import Limits, Trial, TriedStrength, run_trial
from jaxctrl.io.atomic import require_new
from jaxctrl.io.entries import join_entries
from jaxctrl.io.sources import from_anywhere
from jaxctrl.keywords import Options
from jaxctrl.requests.controls import Control, write_control
from jaxctrl.requests.loader import Loader
from jaxctrl.requests.methods import auto
from jaxctrl.requests.options import CheckedOptions, Settings, is_at_default
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import PromptsLike
from jaxctrl.requests.sections import NO_BUDGET, Output
from jaxctrl.requests.spec import Spec
from jaxctrl.runtime import devices
from jaxctrl.settings import Values, check
from jaxctrl.targets.kinds import KINDS, TAKE_ONE, as_options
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
    max_nats: float | None = None,
    max_perplexity: float = 1.5,
    on_progress: ProgressFn | None = None,
    **options: Unpack[Options],
) -> Tuning:
    """Saves the best method and strength as a control for `generate`, and a page that shows them all.

    The method and the strength with the best score within the budget win. Given a `method`, a
    control or a method's own settings, it tries that one alone.

    Args:
        prompts: As for `generate`, or None for eight ordinary openings or questions.
        out: The control's file.
        page: The HTML page; by default beside the control.
        strengths: What to try. 0 is always added, as the baseline.
        max_nats: The budget for a sample's mean `kl`. By default it is half the length, and in a chat the length.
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
    check("max_nats", max_nats, float | None, gt=0)
    check("max_perplexity", max_perplexity, float, gt=0)
    for strength in strengths:
        check("strength", strength, float, ge=0)
    tried = sorted(set(map(float, strengths)) - {0.0})
    require(tried, "Give at least one strength above 0.")
    trials: list[Trial] = []
    fixed: Values = {"strength": 1.0, "keep": None, "log_probs": True}
    if options.get("budget") is None and not options.get("control"):  # It would hide what a strength costs.
        fixed["budget"] = NO_BUDGET
    limits = Limits(max_nats, max_perplexity)
    for method in _methods(options):
        loaded = {"model": trials[0].spec.pretrained, "shards": 1} if trials else {}
        planner = Planner({**options, **method, **fixed, **loaded}, is_quiet=True)
        spec = planner.spec()
        has_strength = spec.kind.steers or (spec.particles > 1 and spec.uses)
        require(has_strength, "Plain sampling has no strength. Add a target, or choose another method.")
        ordinary = ORDINARY_QUESTIONS if spec.chat else ordinary_openings(_DEFAULT_PROMPTS)
        trials.append(run_trial(planner, ordinary if prompts is None else prompts, tried, limits, on_progress))
    best = max(trials, key=lambda trial: (trial.place > 0, trial.chosen.ranking))
    if devices.is_leader():
        write_page(page, trials, best, out)
        if best.place:
            write_control(out, _control(best.spec, best.chosen.strength))
    require(
        best.place,
        f"No strength above 0 is within the budget, so no control was saved; {page} shows the samples. "
        "Try lower strengths, or widen the budget.",
    )
    _explain(trials, best)
    return Tuning(best.chosen.strength, out, page, best.curve)


def _methods(options: Mapping[str, object]) -> list[Values]:
    """Returns, for each method to try, the options that choose it."""
    typed = CheckedOptions.of(options)
    if typed.control or not is_at_default("method", typed.method):
        return [{}]
    return [{"method": name} for name in auto.worth_trying(typed, Loader().targets(typed))]


def _explain(trials: Sequence[Trial], best: Trial) -> None:
    for trial in trials if len(trials) > 1 else ():
        step = trial.chosen
        verdict = "chosen" if trial is best else "passed over"
        score = math.nan if step.score is None else step.score
        logger.info("%s, %s: a score of %.3g at strength %g.", trial.name, verdict, score, step.strength)
    if planted := best.chosen.planted_words:
        rises = ", ".join(f"{word!r} by {100 * rise:.0f} points" for word, rise in planted.items())
        logger.warning("The chosen strength plants words. Their share of the samples rose: %s.", rises)
    if best.does_little:
        logger.warning(
            "At strength %g the samples do not clearly score above plain ones. Read the page; then raise "
            "--max-nats, --max-perplexity or --samples, or try other strengths or targets.",
            best.chosen.strength,
        )


def _control(spec: Spec, strength: float) -> Control:
    """Makes a control of all but the output's settings. Files' words are copied in, and their paths made absolute."""
    pretrained = spec.pretrained
    options = spec.as_options() | as_options([use._replace(target=use.target.portable()) for use in spec.uses])
    options["strength"] = strength
    options["budget"] = NO_BUDGET if spec.budget is None else spec.budget
    options["adapter"] = pretrained.adapter and from_anywhere(pretrained.adapter.source)
    options["ban"] = [join_entries(spec.rules.banned)] if spec.rules.banned else []
    targets = {name: options.pop(name) for name in KINDS if name not in TAKE_ONE}
    settings = {
        name: value
        for name, value in options.items()
        if name not in (*Output.model_fields, "date") and (name in Settings.model_fields or value)
    }
    return Control(from_anywhere(pretrained.name), pretrained.fingerprint, targets, settings)
