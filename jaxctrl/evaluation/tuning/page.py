"""The self-contained page that `jaxctrl tune` writes."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from jaxctrl.engine.samples import Sample
from jaxctrl.evaluation.tuning.trials import Trial
from jaxctrl.io.atomic import write_atomically
from jaxctrl.targets.contract import Target
from jaxctrl.targets.signals import SCORES

_TEMPLATE = Path(__file__).with_suffix(".html")


def write_page(path: Path, trials: Sequence[Trial], best: Trial, control: Path) -> None:
    """Writes the page that shows every trial, and says how to use the `control`."""
    spec = best.spec
    scored = spec.offering(SCORES) or spec.uses
    names = [f"not {use.target.describe()}" if use.is_avoided else use.target.describe() for use in spec.uses]
    data = {
        "title": " + ".join(names) or spec.method,
        "model": spec.pretrained.name,
        "min_dist": spec.min_dist,
        "score": ", plus ".join(dict.fromkeys(use.target.score_meaning for use in scored)) or Target.score_meaning,
        "does_little": best.does_little,
        "command": shlex.join(["jaxctrl", "generate", best.requests[0].prompt.text, "--control", str(control)]),
        "best": trials.index(best),
        "trials": list(map(_shown, trials)),
    }
    # With no `<`, no text can close the element that holds the data. The page shows it through textContent alone.
    inert = json.dumps(data).replace("<", "\\u003c")
    write_atomically(path, _TEMPLATE.read_text(encoding="utf-8").replace('"DATA"', inert).encode())


def _shown(trial: Trial) -> dict[str, object]:
    def text(sample: Sample) -> dict[str, object]:
        is_open = trial.requests[sample.prompt_index].prompt.is_open
        prompt = sample.prompt if is_open else f"{sample.prompt}\n"
        return {"prompt": prompt, "pieces": None if sample.failed else _shaded(sample)}

    steps = [
        {**step, "broken": broken, "samples": list(map(text, samples))}
        for step, broken, samples in zip(trial.curve, trial.broken, trial.samples, strict=True)
    ]
    max_nats, max_perplexity = trial.limits
    return {"name": trial.name, "limit": max_perplexity, "max_nats": max_nats, "place": trial.place, "steps": steps}


def _shaded(sample: Sample) -> list[tuple[str, float]]:
    """Returns each token's text and how far steering moved it. The parts of one character count as one token."""
    pieces = []
    shift = 0.0
    for text, moved in zip(sample.tokens or [], sample.log_probs - sample.plain_log_probs, strict=True):
        shift += float(moved)
        if text:
            pieces.append((text, round(shift, 2)))
            shift = 0.0
    return pieces
