"""Finds the strongest steering that still reads well, trying all strengths as rows of one batch."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.errors import require
from jaxctrl.generation import batches
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.controls import TARGET_OPTIONS, Control, write_control
from jaxctrl.generation.job import Job, PromptsLike
from jaxctrl.generation.request import prepare
from jaxctrl.generation.samples import Sample
from jaxctrl.generation.tuning_page import write_page
from jaxctrl.models import reading
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support import devices
from jaxctrl.support.atomic import require_new
from jaxctrl.targets import paper
from jaxctrl.targets.heads import head_names
from jaxctrl.targets.kinds import Target, Topic
from jaxctrl.targets.ordinary_text import ordinary_sentences
from jaxctrl.targets.word_lists import topic_names
from jaxctrl.validation import Range

STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_DEFAULT_PROMPTS, _PROMPT_WORDS = 8, 3
_NOT_PART_OF_A_CONTROL = ("samples", "keep", "min_dist", "length", "length_includes_prompt", "seed")


class Tuning(NamedTuple):
    """The chosen strength, the files written, and a row of measures for each strength."""

    strength: float
    control: Path
    page: Path
    curve: list[dict[str, Any]]


def tune(
    prompts: PromptsLike | None,
    out: str | Path,
    *,
    page: str | Path | None = None,
    strengths: Sequence[float] = STRENGTHS,
    max_perplexity: float = 1.5,
    on_progress: ProgressFn | None = None,
    **options: Any,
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
            prompt and strength.
    """
    out, page = Path(out), Path(page) if page else Path(out).with_suffix(".html")
    require(out.absolute() != page.absolute(), f"The control and the page cannot both be {out}. Rename one.")
    for path in (out, page):
        require_new(path)
    Range(0, above=True).check("max_perplexity", max_perplexity)
    for strength in strengths:
        Range(0).check("A strength", strength)
    tried = sorted({0.0, *map(float, strengths)})
    require(len(tried) > 1, "Give at least one strength above 0.")
    require(options.get("method") != "plain", "Plain sampling has no strength. Choose another method.")
    openings = [" ".join(sentence.split()[:_PROMPT_WORDS]) for sentence in ordinary_sentences()[:_DEFAULT_PROMPTS]]
    if "control" not in options:
        options.setdefault("method", "pplm")
    job = prepare(openings if prompts is None else prompts, **options)
    control, min_dist = _control(job), job.settings.min_dist
    rows = _described(job, list(batches.run(job.over_strengths(tried), on_progress=on_progress)))
    steps = [_step(strength, rows[index :: len(tried)]) for index, strength in enumerate(tried)]
    limit = max_perplexity * (steps[0]["perplexity"] or math.nan)
    for step in steps:
        measured = step["perplexity"] is not None and not step["failed"]
        step["within_budget"] = measured and step["perplexity"] <= limit and step["dist"] >= min_dist
    chosen = max((step["strength"] for step in steps if step["within_budget"]), default=0.0)
    if devices.is_leader():
        title = " + ".join(("not " * target.avoided) + target.describe() for target in job.targets)
        about = {"title": title, "model": job.pretrained.name, "method": job.settings.method, "chosen": chosen}
        write_page(page, about | {"max_perplexity": max_perplexity, "min_dist": min_dist, "steps": steps})
        if chosen:
            write_control(out, control._replace(settings=control.settings | {"strength": chosen}))
    require(
        chosen,
        f"No strength above 0 is within the budget, so no control was saved; {page} shows the samples. "
        "Try lower strengths, or widen the budget.",
    )
    return Tuning(chosen, out, page, [{name: step[name] for name in step if name != "samples"} for step in steps])


def _described(job: Job, samples: Sequence[Sample]) -> list[dict[str, Any] | None]:
    """Each sample with its perplexity, and how far steering moved each token; or None if it failed."""
    texts = [job.prompt_ids[sample.prompt_index] + sample.token_ids for sample in samples]
    rows: list[dict[str, Any] | None] = []
    for sample, log_probs in zip(samples, reading.token_log_probs(job.pretrained.model, texts), strict=True):
        unsteered = log_probs[len(job.prompt_ids[sample.prompt_index]) - 1 :]
        shifts = np.pad(sample.log_probs[: len(unsteered)] - unsteered, (0, len(sample.token_ids) - len(unsteered)))
        row: dict[str, Any] = {"prompt": sample.prompt, "pieces": _pieces(job.pretrained, sample.token_ids, shifts)}
        row |= {"score": sample.score, "dist": sample.dist}
        row["perplexity"] = float(np.exp(-unsteered.mean(dtype=np.float64))) if len(unsteered) else None
        rows.append(None if sample.failed else row)
    return rows


def _pieces(pretrained: Pretrained, tokens: list[int], shifts: np.ndarray) -> list[tuple[str, float]]:
    """Tokens that hold parts of one character are shown as one."""
    pieces, start = [], 0
    for end in range(1, len(tokens) + 1):
        text = pretrained.decode(tokens[start:end])
        if not text.endswith("\N{REPLACEMENT CHARACTER}") or end == len(tokens):
            pieces.append((text, round(float(shifts[start:end].sum()), 2)))
            start = end
    return pieces


def _step(strength: float, rows: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
    samples = [row for row in rows if row is not None]
    step: dict[str, Any] = {"strength": strength}
    for name, average in (("score", statistics.fmean), ("perplexity", statistics.median), ("dist", statistics.fmean)):
        values = [row[name] for row in samples if row[name] is not None]
        step[name] = average(values) if values else None
    return step | {"failed": len(rows) - len(samples), "samples": samples}


def _control(job: Job) -> Control:
    targets: dict[str, list[str]] = {name: [] for name in TARGET_OPTIONS}
    for target in map(_portable, job.targets):
        targets[target.option].append(target.describe())
    settings = dataclasses.asdict(job.settings)
    name = job.pretrained.name
    return Control(
        str(Path(name).absolute()) if Path(name).is_dir() else name,
        job.pretrained.fingerprint,
        targets,
        {name: value for name, value in settings.items() if name not in _NOT_PART_OF_A_CONTROL},
    )


def _portable(target: Target) -> Target:
    """A control holds the words of a list's file, and the full path of a head's."""
    source = target.source if isinstance(target, Topic) else target.head.source
    if source in (*topic_names(), *head_names()) or (source.startswith(paper.PREFIX) and not Path(source).exists()):
        return target
    if isinstance(target, Topic):
        return dataclasses.replace(target, source=", ".join(target.words) + ",", typed=True)
    return dataclasses.replace(target, head=dataclasses.replace(target.head, source=str(Path(source).absolute())))
