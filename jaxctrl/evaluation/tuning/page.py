"""The self-contained page that `jaxctrl tune` writes."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxctrl.engine.samples import Sample
from jaxctrl.evaluation.tuning.trials import Trial
from jaxctrl.io.atomic import write_atomically
from jaxctrl.targets.contract import Target

_TEMPLATE = Path(__file__).with_suffix(".html")


def write_page(path: Path, trials: Sequence[Trial], best: Trial, control: Path) -> None:
    config = best.config
    targets = best.config.objective.targets
    scored = [*(target for target, _ in config.objective.attributes), *config.objective.text_scorers] or targets
    data = {
        "title": " + ".join("not " * target.avoided + target.describe() for target in targets) or config.method.name,
        "model": config.pretrained.name,
        "min_dist": config.settings.output["min_dist"],
        "score": ", plus ".join(dict.fromkeys(target.score_meaning for target in scored)) or Target.score_meaning,
        "does_little": best.does_little,
        "command": shlex.join(["jaxctrl", "generate", best.requests[0].prompt.text, "--control", str(control)]),
        "best": trials.index(best),
        "trials": list(map(_shown, trials)),
    }
    # With no `<`, no text can close the element that holds the data. The page shows it through textContent alone.
    inert = json.dumps(data).replace("<", "\\u003c")
    write_atomically(path, _TEMPLATE.read_text(encoding="utf-8").replace('"DATA"', inert).encode())


def _shown(trial: Trial) -> dict[str, Any]:
    def text(sample: Sample) -> dict[str, Any]:
        is_open = trial.requests[sample.prompt_index].prompt.is_open
        return {"prompt": sample.prompt + "\n" * (not is_open), "pieces": None if sample.failed else _shaded(sample)}

    steps = [{**step, "samples": list(map(text, own))} for step, own in zip(trial.curve, trial.samples, strict=True)]
    return {"name": trial.name, "limit": trial.limit, "max_nats": trial.max_nats, "place": trial.place, "steps": steps}


def _shaded(sample: Sample) -> list[tuple[str, float]]:
    """Each token's text and how far steering moved it. Tokens that hold parts of one character are shown as one."""
    pieces = []
    shift = 0.0
    for text, moved in zip(sample.tokens or [], sample.log_probs - sample.plain_log_probs, strict=True):
        shift += float(moved)
        if text:
            pieces.append((text, round(shift, 2)))
            shift = 0.0
    return pieces
