"""The one training loop. A kill at any moment loses only the steps since the last checkpoint."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from jaxctrl.errors import require
from jaxctrl.runtime import devices
from jaxctrl.settings import Values
from jaxctrl.training import tensorboard
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.folder import TrainingFolder

logger = logging.getLogger(__name__)

ProgressFn = Callable[[str, int, int], None]
MetricsFn = Callable[[Values], None]


State = TypeVar("State")
Metrics = Mapping[str, ArrayLike]


class Recipe(Generic[State]):
    """One stage of training. Its batches and keys depend only on the seed and the step, so a resumed run repeats them.

    Attributes:
        steps_between_checks: The host waits for the device only this often.
        saves_start: Step 0 is measured and saved too.
    """

    name: str
    steps: int
    checkpoint_every: int
    steps_between_checks = 1
    saves_start = False

    def start(self) -> State:
        """Returns the first state."""
        raise NotImplementedError

    def restore(self, checkpoints: Checkpoints) -> State:
        """Returns the state of the latest checkpoint."""
        raise NotImplementedError

    def advance(self, state: State, step: int) -> tuple[State, Metrics]:
        """Returns the next state and its metrics."""
        raise NotImplementedError

    def validate(self, state: State, step: int) -> dict[str, float]:
        """Measures a state on held-out data."""
        return {}

    def is_sound(self, name: str, value: float) -> bool:
        """Tells whether a measure shows that training has not diverged."""
        return math.isfinite(value)

    def saved_beside(
        self, state: State, step: int, trained: dict[str, float], measured: dict[str, float]
    ) -> dict[str, PyTree]:
        """Returns the other parts of a checkpoint. It may refuse a state that is of no use."""
        return {}

    def has_given_up(self, step: int) -> bool:
        """Tells, at each checkpoint, whether to end the stage before its last step."""
        return False

    def remark(self, state: State, step: int) -> str:
        """Returns what follows a checkpoint's line in the log."""
        return ""


def train(
    recipe: Recipe[State],
    folder: TrainingFolder,
    on_progress: ProgressFn | None = None,
    on_metrics: MetricsFn | None = None,
) -> None:
    """Runs what is left of a stage."""
    checkpoints = folder.checkpoints(recipe.name)
    saved = checkpoints.latest()
    if saved is not None and saved >= recipe.steps:
        return

    logs = folder.path / "tensorboard" / recipe.name if devices.is_leader() else None
    with tensorboard.scalars(logs, 0 if saved is None else saved + 1) as log:
        stage = _Stage(recipe, folder, log, on_progress, on_metrics)
        if saved is None:
            state = recipe.start()
            if recipe.saves_start:
                stage.checkpoint(state, 0, [])
        else:
            logger.info("Resuming %s at step %d.", recipe.name, saved)
            state = recipe.restore(checkpoints)

        step = saved or 0
        while step < recipe.steps and not recipe.has_given_up(step):
            end = min(step + recipe.checkpoint_every - step % recipe.checkpoint_every, recipe.steps)
            state, history = stage.advance(state, step, end)
            stage.checkpoint(state, end, history)
            step = end


@dataclasses.dataclass
class _Stage(Generic[State]):
    """A recipe while it runs, with those who are told of it."""

    recipe: Recipe[State]
    folder: TrainingFolder
    log: tensorboard.LogFn
    on_progress: ProgressFn | None
    on_metrics: MetricsFn | None
    saved_at: float = dataclasses.field(default_factory=time.perf_counter)

    def advance(self, state: State, start: int, end: int) -> tuple[State, list[dict[str, float]]]:
        """Takes the steps up to `end`. Returns the state, and each step's metrics."""
        recipe = self.recipe
        history: list[dict[str, float]] = []
        for first in range(start, end, recipe.steps_between_checks):
            steps = range(first, min(first + recipe.steps_between_checks, end))
            began = time.perf_counter()
            pending = []
            for step in steps:
                state, metrics = recipe.advance(state, step)
                pending.append(metrics)
            history += jax.device_get(pending)

            self._require_sound(history[-1], steps.stop)
            self.log(steps.stop, {**history[-1], "seconds_a_step": (time.perf_counter() - began) / len(steps)})
            if self.on_progress is not None:
                self.on_progress(recipe.name, steps.stop, recipe.steps)
        return state, history

    def checkpoint(self, state: State, step: int, history: list[dict[str, float]]) -> None:
        """Validates a state, logs it with the means of the steps that led there, and saves it."""
        recipe = self.recipe
        names = dict.fromkeys(name for metrics in history for name in metrics)
        trained = {name: float(np.mean([metrics[name] for metrics in history if name in metrics])) for name in names}
        measured = recipe.validate(state, step)
        largest = np.max([np.abs(leaf).max() for leaf in jax.device_get(jax.tree.leaves(state))])
        self._require_sound(trained | measured | {"largest weight": largest}, step)

        parts = recipe.saved_beside(state, step, trained, measured)
        remark = recipe.remark(state, step)
        shown = ", ".join(f"{_words(name)} {value:.4g}" for name, value in (trained | measured).items())
        record = {"stage": recipe.name, "step": step} | trained | measured
        if devices.is_leader() and shown:
            logger.info("%s %d/%d: %s%s", recipe.name, step, recipe.steps, shown, remark)
            self.folder.append_metrics(record)
        self.log(step, measured)
        self.folder.checkpoints(recipe.name).save(step, state=state, **parts)

        seconds = time.perf_counter() - self.saved_at
        self.saved_at += seconds
        if self.on_metrics is not None and shown:
            self.on_metrics(record | {"seconds": seconds})

    def _require_sound(self, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            require(
                self.recipe.is_sound(name, value),
                f"The stage {self.recipe.name} diverged by step {step}: its {_words(name)} is {value:.4g}. "
                f"{self.folder.path} keeps what was saved before. "
                "Lower the learning rate, and train into another folder.",
            )


def _words(name: str) -> str:
    return name.replace("_", " ")
