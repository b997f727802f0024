"""Every stage of several runs, against the curve that MaskMLE traces as its temperature falls (Caccia et al. 2020)."""

import io
import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxctrl.errors import require
from jaxctrl.evaluation.metrics.intervals import over_runs, with_intervals
from jaxctrl.io.atomic import require_new, write_atomically
from jaxctrl.io.results import Result
from jaxctrl.io.sources import Sources, listed
from jaxctrl.maskgan.core.ratio import RatioDiscriminator
from jaxctrl.maskgan.reports import check_drawing, meter_of, with_particles
from jaxctrl.maskgan.training.model import Judge, Model
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import WARMUPS
from jaxctrl.settings import Values

logger = logging.getLogger(__name__)

TEMPERATURES = (1.1, 1.0, 0.9, 0.8, 0.7)
_AGAINST_THE_CURVE = {"over_curve": "sample_perplexity", "reverse_over_curve": "reverse_perplexity"}
_PLOTTED = {"self_bleu": "Self-BLEU (left is more varied)", "reverse_perplexity": "Reverse perplexity (left is better)"}

Measures = Values


class ComparedStage(Result):
    """Means over the runs, with 95% intervals. docs/maskgan.md defines each measure."""

    stage: str
    temperature: float
    runs: int
    infill_perplexity: float | None
    sample_perplexity: float
    unique_4grams: float | None
    self_bleu: float
    reverse_perplexity: float
    sample_length: float
    over_curve: float | None
    reverse_over_curve: float | None
    discriminator_accuracy: float | None
    intervals: dict[str, list[float] | None]


def compare_maskgan(
    runs: Sources,
    *,
    test: str | Path | None = None,
    samples: int = 1000,
    particles: int = 4,
    temperatures: Sequence[float] = TEMPERATURES,
    plot: str | Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[ComparedStage]:
    """Returns a row for each stage and temperature. The next run's language model judges a run's samples.

    Args:
        runs: Folders that were trained on one corpus, with different seeds.
        test: Real text in place of their validation text.
        samples: For each run, stage and temperature.
        particles: For MaskMLE resampled by each warm-up's discriminator.
        temperatures: The points of each curve.
        plot: A PNG file to draw the curves in.
        on_progress: Is told how many points are done, out of how many.
    """
    opened = list(map(Run, listed(runs)))
    temperatures = sorted(set(temperatures), reverse=True)
    require(opened and temperatures, "Give one or more runs, and one or more temperatures.")
    for temperature in temperatures:
        check_drawing(samples, 0, temperature, fewest=2)
    for run in opened:
        is_same = run.manifest.corpus == opened[0].manifest.corpus and run.settings.window == opened[0].settings.window
        require(
            is_same, f"{run.folder.path} has another corpus or window than {opened[0].folder.path}. Compare them apart."
        )
    if plot:
        require_new(Path(plot))
    writers = [_writers(run, particles) for run in opened]
    readers = _readers(opened)
    stages = list(dict.fromkeys(stage for own in writers for stage in own))
    done = itertools.count(1)
    total = len(temperatures) * sum(map(len, writers))
    measured: list[dict[tuple[str, float], Measures]] = []
    for seed, (run, own, reader) in enumerate(zip(opened, writers, readers, strict=True)):
        meter = meter_of(run, test)
        points = {}
        for stage, model in own.items():
            of_stage: Measures = {"infill_perplexity": None, "discriminator_accuracy": None}
            if not model.particles:
                of_stage["infill_perplexity"] = model.perplexity(meter.blanked("random"))
            if model.judge:
                of_stage |= meter.accuracy(model.judge, model, samples, seed, is_whole=stage == "seqgan")
            for temperature in temperatures:
                points[stage, temperature] = of_stage | meter.quality(
                    meter.samples(model, samples, seed, temperature), reader
                )
                if on_progress is not None:
                    on_progress(next(done), total)
        curve = [point for (stage, _), point in points.items() if stage == "maskmle"]
        measured.append({key: point | against(curve, point) for key, point in points.items()})
    rows = [_row(*key, [own[key] for own in measured if key in own]) for key in itertools.product(stages, temperatures)]
    if plot:
        _plot(rows, Path(plot))
    return rows


def against(curve: Sequence[Measures], point: Measures) -> Measures:
    """Returns a point's perplexities over the curve's at the same Self-BLEU, or None beyond the curve's ends."""
    ordered = sorted(curve, key=lambda each: each["self_bleu"])
    places = np.log([each["self_bleu"] for each in ordered])
    place = np.log(point["self_bleu"])
    if not ordered or not places[0] <= place <= places[-1]:
        return dict.fromkeys(_AGAINST_THE_CURVE)
    return {
        ratio: float(point[name] / np.exp(np.interp(place, places, np.log([each[name] for each in ordered]))))
        for ratio, name in _AGAINST_THE_CURVE.items()
    }


def _writers(run: Run, particles: int) -> dict[str, Model]:
    """Returns a model for each row, whose name says what its discriminator is. That is also its judge."""
    models = {}
    for stage in run.trained_stages():
        judge = run.judge("warmup" if stage == "maskmle" else stage)
        if stage in WARMUPS:
            name = "maskmle, resampled" if _is_ratio(judge) else "maskmle, reranked"
            models[name] = with_particles(run.model("maskmle"), judge, particles)
        else:
            is_variant = stage == "maskgan" and _is_ratio(judge) and "ratiogan" not in run.trained_stages()
            models["ratiogan" if is_variant else stage] = run.model(stage)._replace(judge=judge)
    return models


def _is_ratio(judge: Judge | None) -> bool:
    return judge is not None and isinstance(judge.network, RatioDiscriminator)


def _readers(runs: Sequence[Run]) -> list[Model]:
    own = [run.language_model for run in runs]
    readers = own[1:] + own[:1]
    if any(
        np.array_equal(*(jax.tree.leaves(each.params)[-1] for each in pair)) for pair in zip(own, readers, strict=True)
    ):
        logger.warning("A run is judged by its own language model, which flatters it. Compare runs of several seeds.")
    return readers


def _row(stage: str, temperature: float, points: Sequence[Measures]) -> ComparedStage:
    estimates = {
        name: over_runs([point.get(name) for point in points], *_bounds(name))
        for name in dict.fromkeys(itertools.chain(*points))
    }
    return ComparedStage(stage=stage, temperature=temperature, runs=len(points), **with_intervals(estimates))


def _bounds(name: str) -> tuple[float, float]:
    is_share = name.startswith("unique_") or name.endswith(("accuracy", "bleu"))
    return 1.0 if name.endswith("perplexity") else 0.0, 1.0 if is_share else np.inf


def _plot(rows: Sequence[ComparedStage], path: Path) -> None:
    from matplotlib.figure import Figure

    def with_margins(own: Sequence[ComparedStage], name: str) -> np.ndarray:
        return np.array([(row[name], (row.intervals[name] or [row[name]])[-1] - row[name]) for row in own]).T

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (name, label) in zip(figure.subplots(1, 2), _PLOTTED.items(), strict=True):
        for stage, group in itertools.groupby(rows, lambda row: row.stage):
            own = list(group)
            x, x_margins = with_margins(own, name)
            y, y_margins = with_margins(own, "sample_perplexity")
            axes.errorbar(x, y, y_margins, x_margins, marker=".", elinewidth=0.6, label=stage)
        axes.set(xlabel=label, ylabel="Perplexity of samples (lower is better)", yscale="log")
    axes.legend()
    intervals = ", with 95% intervals over runs" if rows[0].runs > 1 else ""
    figure.suptitle(f"Temperatures from {rows[-1].temperature} to {rows[0].temperature}{intervals}")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    write_atomically(path, buffer.getvalue())
