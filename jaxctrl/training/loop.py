"""The one training loop. A kill at any moment loses only the steps since the last checkpoint."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxctrl.errors import require
from jaxctrl.runtime import devices
from jaxctrl.training import tensorboard
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.folder import TrainingFolder

logger = logging.getLogger(__name__)

ProgressFn = Callable[[str, int, int], None]
MetricsFn = Callable[[dict[str, Any]], None]


class Recipe:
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

    def start(self) -> Any:
        raise NotImplementedError

    def restore(self, checkpoints: Checkpoints) -> Any:
        raise NotImplementedError

    def advance(self, state: Any, step: int) -> tuple[Any, Mapping[str, Any]]:
        """Returns the next state and its metrics."""
        raise NotImplementedError

    def validate(self, state: Any, step: int) -> dict[str, float]:
        return {}

    def is_sound(self, name: str, value: float) -> bool:
        return math.isfinite(value)

    def saved_beside(
        self, state: Any, step: int, trained: dict[str, float], measured: dict[str, float]
    ) -> dict[str, Any]:
        """The other parts of a checkpoint. It may refuse a state that is of no use."""
        return {}

    def has_given_up(self, step: int) -> bool:
        """Is asked at each checkpoint, and ends the stage before its last step."""
        return False

    def remark(self, state: Any, step: int) -> str:
        """Follows a checkpoint's line in the log."""
        return ""


def train(
    recipe: Recipe, folder: TrainingFolder, on_progress: ProgressFn | None = None, on_metrics: MetricsFn | None = None
) -> None:
    """Runs what is left of a stage."""
    checkpoints = folder.checkpoints(recipe.name)
    evaluated_at = time.perf_counter()
    saved = checkpoints.latest()
    if saved is not None and saved >= recipe.steps:
        return

    def require_sound(values: Mapping[str, Any], step: int) -> None:
        for name, value in values.items():
            require(
                recipe.is_sound(name, value),
                f"The stage {recipe.name} diverged by step {step}: its {_words(name)} is {value:.4g}. "
                f"{folder.path} keeps what was saved before. Lower the learning rate, and train into another folder.",
            )

    def checkpoint(state: Any, step: int, history: list[Mapping[str, Any]]) -> None:
        nonlocal evaluated_at
        names = dict.fromkeys(name for metrics in history for name in metrics)
        trained = {name: float(np.mean([metrics[name] for metrics in history if name in metrics])) for name in names}
        measured = recipe.validate(state, step)
        largest = np.max([np.abs(leaf).max() for leaf in jax.device_get(jax.tree.leaves(state))])
        require_sound(trained | measured | {"largest weight": largest}, step)
        parts = recipe.saved_beside(state, step, trained, measured)
        remark = recipe.remark(state, step)
        shown = ", ".join(f"{_words(name)} {value:.4g}" for name, value in (trained | measured).items())
        record = {"stage": recipe.name, "step": step} | trained | measured
        if devices.is_leader() and shown:
            logger.info("%s %d/%d: %s%s", recipe.name, step, recipe.steps, shown, remark)
            folder.append_metrics(record)
        log(step, measured)
        checkpoints.save(step, state=state, **parts)
        seconds = time.perf_counter() - evaluated_at
        evaluated_at = time.perf_counter()
        if on_metrics is not None and shown:
            on_metrics(record | {"seconds": seconds})

    logs = folder.path / "tensorboard" / recipe.name if devices.is_leader() else None
    with tensorboard.scalars(logs, 0 if saved is None else saved + 1) as log:
        if saved is not None:
            logger.info("Resuming %s at step %d.", recipe.name, saved)
        state = recipe.start() if saved is None else recipe.restore(checkpoints)
        step = saved or 0
        if saved is None and recipe.saves_start:
            checkpoint(state, 0, [])
        while step < recipe.steps and not recipe.has_given_up(step):
            end = min(step + recipe.checkpoint_every - step % recipe.checkpoint_every, recipe.steps)
            history = []
            while step < end:
                pending = []
                began = time.perf_counter()
                for index in range(step, step := min(step + recipe.steps_between_checks, end)):
                    state, metrics = recipe.advance(state, index)
                    pending.append(metrics)
                history += jax.device_get(pending)
                require_sound(history[-1], step)
                log(step, {**history[-1], "seconds_a_step": (time.perf_counter() - began) / len(pending)})
                if on_progress is not None:
                    on_progress(recipe.name, step, recipe.steps)
            checkpoint(state, step, history)


def _words(name: str) -> str:
    return name.replace("_", " ")
