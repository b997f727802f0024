"""About how long the stages of a run take on a CPU, from their products and the machine's speed at those."""

import functools
import logging
import timeit
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxctrl.core import platform
from jaxctrl.maskgan.core.adapted import model_of
from jaxctrl.maskgan.core.generator import ALWAYS_SCORED
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import WARMUPS, Likelihood

logger = logging.getLogger(__name__)

_SHARE_OF_FULL_SPEED = 0.5
"""That of training's products beside one large product, as timed on two cores."""

_OPERATIONS_TO_COMPILE = 2e12
_OPERATIONS_OF_A_LOGIT = 150
"""Its exponential and its way through memory, beside its product."""

_WITH_GRADIENT = 3
_PROBE_SIDE = 768


class _Costs(NamedTuple):
    """The operations of one token: in the decoder, in the encoder with attention, and for each word's logit."""

    decoder: float
    encoder: float
    logit: float
    vocab_size: int

    def of_generator(self, softmax_stride: int = 1, reads_context: bool = True) -> float:
        rare = max(self.vocab_size - ALWAYS_SCORED, 0)
        scored = self.vocab_size - rare + rare / softmax_stride
        return self.decoder + reads_context * self.encoder + scored * self.logit

    @property
    def of_discriminator(self) -> float:
        """It reads the masked text once, and judges two texts."""
        return self.encoder + 2 * self.decoder


def announce(run: Run, stages: Sequence[str]) -> None:
    """Says which stages are still to run, and on a CPU about how long each takes."""
    shares = {stage: _share_left(run, stage) for stage in stages}
    coming = [stage for stage in stages if shares[stage]]
    if not coming:
        return
    if not platform.on_cpu():
        logger.info("Training %s.", ", ".join(coming))
        return
    minutes = [(_OPERATIONS_TO_COMPILE + shares[stage] * operations(run, stage)) / _speed() / 60 for stage in coming]
    parts = ", ".join(f"{stage} ({_in_words(own)})" for stage, own in zip(coming, minutes, strict=True))
    logger.info(
        "Training %s: about %s in all. Stop it at any time, and the same command goes on.",
        parts,
        _in_words(sum(minutes)),
    )


def operations(run: Run, stage: str) -> float:
    """Estimates the arithmetic of all a stage's steps."""
    settings = run.settings
    table = settings.table(stage)
    costs = _costs(run)
    if isinstance(table, Likelihood):
        return table.steps * _of_likelihood(costs, table, settings.window, reads_context=stage != "lm")

    tokens = table.batch_size * settings.window
    writing = tokens * costs.of_generator(reads_context=stage != "seqgan")
    judging = tokens * costs.of_discriminator
    of_discriminator = writing + _WITH_GRADIENT * judging
    if stage in WARMUPS:
        of_language_model = _of_likelihood(costs, settings.lm, settings.window, reads_context=False)
        return settings.first_steps(stage) * of_language_model + getattr(settings, stage).steps * of_discriminator
    completions = table.rollouts * settings.window if stage == "seqgan" else 1
    of_generator = completions * (writing + judging) + _WITH_GRADIENT * writing
    of_a_step = table.discriminator_steps * of_discriminator + of_generator
    return settings.first_steps(stage) * of_discriminator + table.steps * of_a_step


def _of_likelihood(costs: _Costs, table: Likelihood, window: int, reads_context: bool) -> float:
    tokens = table.batch_size * getattr(table, "window", window)
    return tokens * _WITH_GRADIENT * costs.of_generator(table.softmax_stride, reads_context)


def _costs(run: Run) -> _Costs:
    generator = run.design.generator("maskmle")
    sizes = generator.sizes
    if model := model_of(generator):
        return _Costs(24 * model.depth * model.width**2, 0, 2 * model.width + _OPERATIONS_OF_A_LOGIT, sizes.vocab_size)
    lstm = 16 * sizes.layers * sizes.width**2
    return _Costs(lstm, lstm + 6 * sizes.width**2, 2 * sizes.width + _OPERATIONS_OF_A_LOGIT, sizes.vocab_size)


def _share_left(run: Run, stage: str) -> float:
    steps = run.settings.all_steps(stage)
    return max(steps - (run.folder.checkpoints(stage).latest() or 0), 0) / max(steps, 1)


@functools.cache
def _speed() -> float:
    """Returns the operations that training does in a second here."""
    square = jnp.ones((_PROBE_SIDE, _PROBE_SIDE), jnp.float32)
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(square @ square), number=1, repeat=20))
    return _SHARE_OF_FULL_SPEED * 2 * _PROBE_SIDE**3 / seconds


def _in_words(minutes: float) -> str:
    return f"{minutes / 60:.1f} h" if minutes >= 100 else f"{max(round(minutes), 1)} min"
