"""Runs the stages in turn, so that a kill at any moment loses only the steps since the last checkpoint."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.maskgan.data.corpus import Corpus, load_corpus
from jaxctrl.maskgan.training import measures
from jaxctrl.maskgan.training.model import Model
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, PREDECESSORS, STAGES, RunSettings, resolve
from jaxctrl.maskgan.training.stages import Stage, make_stage
from jaxctrl.support import devices
from jaxctrl.support.curves import plot_curves
from jaxctrl.support.lock import exclusive
from jaxctrl.support.memory import require_memory
from jaxctrl.support.results import Result
from jaxctrl.support.sources import listed
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

ProgressFn = Callable[[str, int, int], None]

_DIVERGED_PERPLEXITY = 15_000
_STEPS_BETWEEN_CHECKS = 10


class BestCheckpoint(Result):
    """The step that a stage chose, with those of its measures that the stage takes."""

    step: int
    validation_perplexity: float | None = None
    sample_perplexity: float | None = None
    unique_4grams: float | None = None


def train_maskgan(
    corpus: str | Path,
    out: str | Path,
    *,
    valid: str | Path | None = None,
    preset: str = "cpu",
    config: str | Path | Mapping[str, Any] | None = None,
    unit: str | None = None,
    seed: int | None = None,
    stages: Sequence[str] = DEFAULT_STAGES,
    on_progress: ProgressFn | None = None,
) -> dict[str, BestCheckpoint]:
    """Trains MaskGAN into the folder `out`, or resumes it there.

    Args:
        corpus: A text file, a `label<TAB>text` file, `ptb` or `imdb`.
        out: A new folder, or one that this call made with the same corpus and settings.
        valid: The validation text. By default it is the corpus's own, or else held out from it.
        preset: `tiny`, `cpu` or `paper`.
        config: A TOML file or a dictionary that overrides any setting.
        unit: `word` or `char`.
        seed: Decides the weights, the batches and every draw.
        stages: Any of `lm`, `maskmle`, `warmup`, `maskgan` and `seqgan`. Each needs the one it starts from.
        on_progress: Called with the stage, the steps done and the steps in all.

    Returns:
        For each stage, the step and the measures of its best checkpoint.
    """
    settings = resolve(preset, config, unit=unit, seed=seed)
    stages = listed(stages)
    for name in stages:
        require(name in STAGES, f"Unknown stage {name!r}. Choose from: {', '.join(STAGES)}.")
    folder = RunFolder(Path(out))
    begun = folder.is_begun()
    for name in stages:
        _require_predecessor(name, stages, folder, settings)
    data = load_corpus(str(corpus), valid, settings)
    _require_room(settings, len(data.vocabulary.tokens), stages)
    if begun:
        _require_same(Run(out), settings, data)
    with contextlib.ExitStack() as stack:
        devices.wait_for_all()
        if devices.is_leader():
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(folder.lock, folder.path))
            _prepare(folder, settings, data, str(corpus))
        devices.wait_for_all()
        run = Run(out)
        return {
            name: _Trainer(make_stage(name, run, data.train), on_progress).finish() for name in STAGES if name in stages
        }


def _require_predecessor(name: str, stages: Sequence[str], folder: RunFolder, settings: RunSettings) -> None:
    before = PREDECESSORS.get(name)
    require(
        before is None or before in stages or folder.checkpoints(before).latest() == getattr(settings, before).steps,
        f"The stage {name} starts from {before}, which {folder.path} has not finished. Add --stage {before}. "
        f"To start from untrained weights, also set steps = 0 under [{before}].",
    )


def _require_room(settings: RunSettings, vocab_size: int, stages: Sequence[str]) -> None:
    """At the least: a decoder's weights with their gradient and two moments, and a batch's gates and logits."""
    gates = 4 * settings.layers * settings.width
    weights = settings.width * (vocab_size + 2 * gates)
    for name in stages:
        stage = getattr(settings, "maskgan" if name == "warmup" else name)
        tokens = stage.batch_size * min(getattr(stage, "window", settings.window), settings.window) / jax.device_count()
        needed = 4 * (4 * weights + tokens * (vocab_size + gates))
        require_memory(needed, f"The stage {name}", "Lower batch_size, window, width or vocab_size.")


def _require_same(run: Run, settings: RunSettings, data: Corpus) -> None:
    remedy = "Repeat the command that made it, or choose another --out."
    differences = "; ".join(run.settings.differences(settings)[:3])
    require(not differences, f"{run.folder.path} was made with other settings ({differences}). {remedy}")
    require(
        run.corpus_digest == data.digest(),
        f"{run.folder.path} was made from another corpus or validation text. {remedy}",
    )


def _prepare(folder: RunFolder, settings: RunSettings, data: Corpus, source: str) -> None:
    if folder.is_begun():
        _require_same(Run(folder.path), settings, data)
    else:
        folder.write_manifest(
            {
                "version": __version__,
                "settings": settings.model_dump(),
                "corpus": {"name": Path(source).name, "layout": data.layout, "digest": data.digest()},
                "vocabulary": dataclasses.asdict(data.vocabulary),
            }
        )
    folder.write_validation(*data.valid)
    folder.cut_metrics()
    for name in STAGES:
        folder.checkpoints(name).prune()


class _Trainer:
    """A checkpoint has three parts: the `state`, the `best` generator, and the `scores` that chose it."""

    def __init__(self, stage: Stage, on_progress: ProgressFn | None) -> None:
        self.stage, self.on_progress = stage, on_progress
        self.folder = stage.run.folder
        self.checkpoints = self.folder.checkpoints(stage.name)
        self.best: Any = None
        self.scores: dict[str, dict[str, float]] = {}

    def finish(self) -> BestCheckpoint:
        stage, step = self.stage, self.checkpoints.latest()
        if step is None:
            state, step = devices.replicate(stage.start()), 0
            self._checkpoint(state, step, [])
        else:
            self.scores = jax.tree.map(float, self.checkpoints.load("scores"))
            if step < stage.steps:
                logger.info("Resuming %s at step %d.", stage.name, step)
                state = devices.replicate(stage.restored(stage.name))
                self.best = self.checkpoints.load("best")
        while step < stage.steps:
            end = min(step + stage.evaluate_every, stage.steps)
            state, history = self._train(state, step, end)
            self._checkpoint(state, step := end, history)
        best: dict[str, Any] = self.scores["best"]
        return BestCheckpoint(**best | {"step": int(best["step"])})

    def _train(self, state: Any, start: int, end: int) -> tuple[Any, list[dict[str, Any]]]:
        history: list[dict[str, Any]] = []
        for first in range(start, end, _STEPS_BETWEEN_CHECKS):
            last, pending = min(first + _STEPS_BETWEEN_CHECKS, end), []
            for step in range(first, last):
                state, metrics = self.stage.advance(state, step)
                pending.append(metrics)
            history += jax.device_get(pending)
            self._require_sound(history[-1], last)
            if self.on_progress is not None:
                self.on_progress(self.stage.name, last, self.stage.steps)
        return state, history

    def _checkpoint(self, state: Any, step: int, history: list[dict[str, Any]]) -> None:
        stage, model = self.stage, self.stage.model(state)
        names = {name: None for metrics in history for name in metrics}
        trained = {name: float(np.mean([metrics[name] for metrics in history if name in metrics])) for name in names}
        measured = stage.validate(model)
        largest = np.max([np.abs(leaf).max() for leaf in jax.device_get(jax.tree.leaves(state))])
        self._require_sound(trained | measured | {"largest weight": largest}, step)
        scored = {"step": step} | measured
        first = self.scores.setdefault("first", scored)
        if self.best is None or stage.rank(scored, first) <= stage.rank(self.scores["best"], first):
            self.best, self.scores["best"] = jax.tree.map(np.array, model.params), scored
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in (trained | measured).items())
        example = f"\n  {self._example(model)}" if measured and step else ""
        # The metrics go first: a line without its checkpoint is cut on resuming, but a missing one is lost.
        if devices.is_leader() and shown:
            logger.info("%s %d/%d: %s%s", stage.name, step, stage.steps, shown, example)
            self.folder.append_metrics({"stage": stage.name, "step": step} | trained | measured)
            if step:
                plot_curves(self.folder.read_metrics(), self.folder.curves)
        self.checkpoints.save(step, state=state, best=self.best, scores=self.scores)

    def _example(self, model: Model) -> str:
        """A validation text, with the generator's fill in brackets."""
        run = self.stage.run
        window = measures.blanked(run.valid, run.settings, "contiguous", most=1)
        (tokens,), blanks = model.fill(window, np.zeros((1, 1)), seed=0), np.flatnonzero(window.blank[0])
        before, inside, after = map(run.vocabulary.decode, np.split(tokens, [blanks[0], blanks[-1] + 1]))
        return run.vocabulary.separator.join([before, f"[{inside}]", after]).strip()

    def _require_sound(self, values: Mapping[str, Any], step: int) -> None:
        limit = max(_DIVERGED_PERPLEXITY, 2 * len(self.stage.run.vocabulary.tokens))
        for name, value in values.items():
            if not math.isfinite(value) or (name == "validation_perplexity" and value > limit):
                raise JaxctrlError(
                    f"The stage {self.stage.name} diverged by step {step}: "
                    f"its {name.replace('_', ' ')} is {value:.4g}. "
                    f"{self.folder.path} keeps step {self.checkpoints.latest()} and the best before it. "
                    "Lower the learning rate, and train into another folder."
                )
