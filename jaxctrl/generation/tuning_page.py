"""The self-contained page that `jaxctrl tune` writes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Sample
from jaxctrl.support.atomic import write_atomically

_TEMPLATE = Path(__file__).with_suffix(".html")


def write_page(
    path: Path, job: Job, curve: Sequence[Mapping[str, Any]], samples: Sequence[Sequence[Sample]], **choice: float
) -> None:
    """`curve` has the measures of each strength, and `samples` its samples."""
    names = [("not " * target.avoided) + target.describe() for target in job.aim.targets]
    data = {
        "title": " + ".join(names) or job.settings["method"],
        "model": job.pretrained.name,
        "method": job.settings["method"],
        "min_dist": job.settings["min_dist"],
        **choice,
        "steps": [
            {**step, "samples": [{"prompt": each.prompt, "pieces": _shaded(each)} for each in own if not each.failed]}
            for step, own in zip(curve, samples, strict=True)
        ],
    }
    # With no `<`, no text can close the element that holds the data. The page shows it through textContent alone.
    inert = json.dumps(data).replace("<", "\\u003c")
    write_atomically(path, _TEMPLATE.read_text(encoding="utf-8").replace('"DATA"', inert).encode())


def _shaded(sample: Sample) -> list[tuple[str, float]]:
    """Each token's text and how far steering moved it. Tokens that hold parts of one character are shown as one."""
    pieces, shift = [], 0.0
    for text, moved in zip(sample.tokens or [], sample.log_probs - sample.plain_log_probs, strict=True):
        shift += float(moved)
        if text:
            pieces.append((text, round(shift, 2)))
            shift = 0.0
    return pieces
