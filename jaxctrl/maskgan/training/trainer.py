"""Runs the stages in turn, so that a kill at any moment loses only the steps since the last checkpoint."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.maskgan.core.objectives import RewardFn
from jaxctrl.maskgan.data.corpus import load_corpus
from jaxctrl.maskgan.training.adversarial import make_stage
from jaxctrl.maskgan.training.beginning import Beginning, Origin, is_finished
from jaxctrl.maskgan.training.model import Model
from jaxctrl.maskgan.training.run_folder import FORMAT, RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, PREDECESSORS, STAGES, RunSettings, defaults, resolve
from jaxctrl.maskgan.training.stages import Own, Stage
from jaxctrl.support import devices, tensorboard
from jaxctrl.support.lock import exclusive
from jaxctrl.support.memory import require_memory
from jaxctrl.support.results import Result
from jaxctrl.support.sources import listed

logger = logging.getLogger(__name__)

ProgressFn = Callable[[str, int, int], None]
MetricsFn = Callable[[dict[str, Any]], None]

_DIVERGED_PERPLEXITY = 15_000
_STEPS_BETWEEN_CHECKS = 10


class BestCheckpoint(Result):
    """The step that a stage chose, with those of its measures that the stage takes."""

    step: int
    validation_perplexity: float | None = None
    sample_perplexity: float | None = None
    unique_4grams: float | None = None
    sample_length: float | None = None
    discriminator_accuracy: float | None = None
    discriminator_word_accuracy: float | None = None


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
    start_from: str | Path | None = None,
    optimizer: optax.GradientTransformation | Mapping[str, optax.GradientTransformation] | None = None,
    reward: RewardFn | None = None,
    on_progress: ProgressFn | None = None,
    on_metrics: MetricsFn | None = None,
) -> dict[str, BestCheckpoint]:
    """Trains MaskGAN into the folder `out`, or resumes it there.

    Args:
        corpus: A text file, a `label<TAB>text` file, `ptb` or `imdb`.
        out: A new folder, or one that this call made with the same corpus. Stages that have not begun may have
            other settings, and one that no other has started from may have more steps.
        valid: The validation text. By default it is the corpus's own, or else held out from it.
        preset: `tiny`, `cpu` or `paper`.
        config: A TOML file or a dictionary that overrides any setting.
        unit: `word` or `char`.
        seed: Decides the weights, the batches and every draw.
        stages: Any of `lm`, `maskmle`, `warmup`, `maskgan` and `seqgan`. Each needs the one it starts from.
        start_from: Another run on the same corpus, as `RUN[:STAGE]`. That stage, by default `maskmle`, and those
            before it are copied with their settings.
        optimizer: For the generator, in place of ours and its clipping: one for all stages, or a dictionary by stage.
        reward: A jittable function of the filled `Window` and the discriminator's rewards, which gives new rewards.
        on_progress: Called with the stage, the steps done and the steps in all.
        on_metrics: Called at each evaluation with its line of `metrics.jsonl`, and the `seconds` since the last.

    Returns:
        For each stage, the step and the measures of its best checkpoint.
    """
    folder, stages = RunFolder(Path(out)), listed(stages)
    optimizers = dict.fromkeys(STAGES, optimizer) if isinstance(optimizer, tuple) else optimizer or {}
    are_optimizers = isinstance(optimizers, Mapping) and all(hasattr(each, "update") for each in optimizers.values())
    require(
        are_optimizers, "optimizer must be one of optax, such as optax.adam(1e-3), or a dictionary of them by stage."
    )
    require(reward is None or callable(reward), "reward must be a function of a window and its rewards.")
    for name in (*stages, *optimizers):
        require(name in STAGES, f"Unknown stage {name!r}. Choose from: {', '.join(STAGES)}.")
    base = defaults(folder.read_manifest().began_in if folder.is_begun() else FORMAT)
    origin = Origin.parse(start_from, folder) if start_from else None
    settings = resolve(preset, config, base, origin.settings() if origin else None, unit=unit, seed=seed)
    for name in stages:
        _require_predecessor(name, [*stages, *(origin.stages if origin else ())], folder, settings)
    data, users = load_corpus(str(corpus), valid, settings), Own(optimizers, reward)
    _require_room(settings, len(data.vocabulary.tokens), stages)
    beginning = Beginning(folder, settings, data, str(corpus), stages, users, origin)
    beginning.check()
    with contextlib.ExitStack() as stack:
        devices.wait_for_all()
        if devices.is_leader():
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(folder.lock, folder.path))
            beginning.prepare()
        devices.wait_for_all()
        run = Run(out)
        return {
            name: _Trainer(make_stage(name, run, data.train, users), on_progress, on_metrics).finish()
            for name in STAGES
            if name in stages
        }


def _require_predecessor(name: str, stages: Sequence[str], folder: RunFolder, settings: RunSettings) -> None:
    before = PREDECESSORS.get(name)
    require(
        before is None or before in stages or is_finished(folder, settings, before),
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


class _Trainer:
    """A checkpoint has three parts: the `state`, the `best` generator, and the `scores` that chose it."""

    def __init__(self, stage: Stage, on_progress: ProgressFn | None, on_metrics: MetricsFn | None) -> None:
        self.stage, self.on_progress, self.on_metrics = stage, on_progress, on_metrics
        self.folder = stage.run.folder
        self.checkpoints = self.folder.checkpoints(stage.name)
        self.best: Any = None
        self.scores: dict[str, dict[str, float]] = {}
        self.evaluated_at = time.perf_counter()

    def finish(self) -> BestCheckpoint:
        stage, step = self.stage, self.checkpoints.latest()
        if step is not None:
            self.scores = jax.tree.map(float, self.checkpoints.load("scores"))
        if step is None or step < stage.steps:
            logs = self.folder.path / "tensorboard" / stage.name if devices.is_leader() else None
            with tensorboard.scalars(logs, 0 if step is None else step + 1) as self.log:
                self._go_on(step)
        best: dict[str, Any] = self.scores["best"]
        return BestCheckpoint(**best | {"step": int(best["step"])})

    def _go_on(self, step: int | None) -> None:
        stage = self.stage
        if step is None:
            state, step = devices.replicate(stage.start()), 0
            self._checkpoint(state, step, [])
        else:
            logger.info("Resuming %s at step %d.", stage.name, step)
            state, self.best = devices.replicate(stage.restored(stage.name)), self.checkpoints.load("best")
        while step < stage.steps:
            end = min(step + stage.evaluate_every - step % stage.evaluate_every, stage.steps)
            state, history = self._train(state, step, end)
            self._checkpoint(state, step := end, history)

    def _train(self, state: Any, start: int, end: int) -> tuple[Any, list[dict[str, Any]]]:
        history: list[dict[str, Any]] = []
        for first in range(start, end, _STEPS_BETWEEN_CHECKS):
            last, pending, began = min(first + _STEPS_BETWEEN_CHECKS, end), [], time.perf_counter()
            for step in range(first, last):
                state, metrics = self.stage.advance(state, step)
                pending.append(metrics)
            history += jax.device_get(pending)
            self._require_sound(history[-1], last)
            self.log(last, history[-1] | {"seconds_a_step": (time.perf_counter() - began) / len(pending)})
            if self.on_progress is not None:
                self.on_progress(self.stage.name, last, self.stage.steps)
        return state, history

    def _checkpoint(self, state: Any, step: int, history: list[dict[str, Any]]) -> None:
        stage, model = self.stage, self.stage.model(state)
        names = {name: None for metrics in history for name in metrics}
        trained = {name: float(np.mean([metrics[name] for metrics in history if name in metrics])) for name in names}
        measured = stage.validate(state, step)
        largest = np.max([np.abs(leaf).max() for leaf in jax.device_get(jax.tree.leaves(state))])
        self._require_sound(trained | measured | {"largest weight": largest}, step)
        scored = {"step": step} | measured
        first = self.scores.setdefault("first", scored)
        if self.best is None or stage.rank(scored, first) <= stage.rank(self.scores["best"], first):
            self.best, self.scores["best"] = jax.tree.map(np.array, model.params), scored
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in (trained | measured).items())
        example = f"\n  {self._example(model)}" if step and stage.name != "warmup" else ""
        record = {"stage": stage.name, "step": step} | trained | measured
        if devices.is_leader() and shown:
            logger.info("%s %d/%d: %s%s", stage.name, step, stage.steps, shown, example)
            self.folder.append_metrics(record)
        self.log(step, measured)
        self.checkpoints.save(step, state=state, best=self.best, scores=self.scores)
        seconds, self.evaluated_at = time.perf_counter() - self.evaluated_at, time.perf_counter()
        if self.on_metrics is not None and shown:
            self.on_metrics(record | {"seconds": seconds})

    def _example(self, model: Model) -> str:
        """A validation text, with the generator's fill in brackets."""
        meter, vocabulary = self.stage.meter, self.stage.run.vocabulary
        filled = meter.filled(model, meter.blanked("contiguous", most=1), seed=0)
        (tokens,), blanks = meter.words(np.asarray(filled.tokens)), np.flatnonzero(filled.blank[0])
        before, inside, after = map(vocabulary.decode, np.split(np.array(tokens, int), [blanks[0], blanks[-1] + 1]))
        return vocabulary.separator.join([before, f"[{inside}]", after]).strip()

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
