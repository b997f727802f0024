"""The self-contained page that `jaxctrl tune` writes."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Sample
from jaxctrl.generation.trials import Trial
from jaxctrl.support.atomic import write_atomically
from jaxctrl.targets.guide_label import GuideLabel
from jaxctrl.targets.head_class import HeadClass
from jaxctrl.targets.topic import Topic

_TEMPLATE = Path(__file__).with_suffix(".html")
_SCORES = {
    Topic: "the log of the share of the list's words that a text uses",
    HeadClass: "the log of the head's probability for its class",
    GuideLabel: "the log of the guide's probability for its label",
}


def write_page(path: Path, trials: Sequence[Trial], best: Trial, control: Path) -> None:
    job = best.job
    names = [("not " * target.avoided) + target.describe() for target in job.aim.targets]
    names += [word + side for word, side in zip(("", "not "), job.aim.pair or (), strict=False) if side]
    data = {
        "title": " + ".join(names) or job.settings["method"],
        "model": job.pretrained.name,
        "min_dist": job.settings["min_dist"],
        "score": _score_in_words(job),
        "does_little": best.does_little,
        "command": shlex.join(["jaxctrl", "generate", job.prompts[0].text, "--control", str(control)]),
        "best": trials.index(best),
        "trials": list(map(_shown, trials)),
    }
    # With no `<`, no text can close the element that holds the data. The page shows it through textContent alone.
    inert = json.dumps(data).replace("<", "\\u003c")
    write_atomically(path, _TEMPLATE.read_text(encoding="utf-8").replace('"DATA"', inert).encode())


def _score_in_words(job: Job) -> str:
    parts = dict.fromkeys(_SCORES.get(type(target), "the attribute's own") for target in job.aim.targets)
    likeness = "how much likelier a token is after the wanted text than after the unwanted one, as a mean of logs"
    return ", plus ".join(parts) or (likeness if job.aim.pair else "the method's own, if it has one")


def _shown(trial: Trial) -> dict[str, Any]:
    def text(sample: Sample) -> dict[str, Any]:
        is_open = trial.job.prompts[sample.prompt_index].is_open
        return {"prompt": sample.prompt + "\n" * (not is_open), "pieces": None if sample.failed else _shaded(sample)}

    steps = [{**step, "samples": list(map(text, own))} for step, own in zip(trial.curve, trial.samples, strict=True)]
    return {"name": trial.name, "limit": trial.limit, "place": trial.place, "steps": steps}


def _shaded(sample: Sample) -> list[tuple[str, float]]:
    """Each token's text and how far steering moved it. Tokens that hold parts of one character are shown as one."""
    pieces, shift = [], 0.0
    for text, moved in zip(sample.tokens or [], sample.log_probs - sample.plain_log_probs, strict=True):
        shift += float(moved)
        if text:
            pieces.append((text, round(shift, 2)))
            shift = 0.0
    return pieces
