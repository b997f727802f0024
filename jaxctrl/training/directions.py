"""The loop that fits a direction in the residual stream, which guides and an instruction's vector share."""

from collections.abc import Iterable, Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxctrl.core.finetuning import distillation
from jaxctrl.core.finetuning.distillation import Lesson, Replies
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.compiling import Program
from jaxctrl.targets.contract import Direction

_RATE = 2e-4
"""Adam's, as a share of the length of each layer's residual stream."""

_step = Program(distillation.distillation_step)

read = Program(distillation.read)


def fitted_direction(
    pretrained: Pretrained,
    start: Direction,
    lessons: Iterable[Lesson],
    steps: int,
    lengths: Float[np.ndarray, "layers"],
) -> Direction:
    """Takes a step for each of so many lessons. A layer whose stream is given a length of 0 is not changed."""
    direction = start
    moments = distillation.ADAM.init(cast(Array, direction))
    for step, lesson in enumerate(lessons):
        rates = np.float32(_RATE * min(2 * (1 - step / steps), 1) * lengths)
        direction, moments = jax.device_get(_step(direction, moments, pretrained.for_gradients, lesson, rates))
    return direction


def padded_replies(prompts: Sequence[list[int]], replies: Sequence[list[int]], length: int) -> Replies:
    """Lays out replies of up to `length` tokens. Each has one more place, for what follows its last token."""
    starts = np.array([len(ids) - 1 for ids in prompts])
    offsets = np.arange(length + 1)
    tokens = np.zeros((len(prompts), starts.max() + len(offsets)), np.int32)
    for row, prompt, reply in zip(tokens, prompts, replies, strict=True):
        row[: len(prompt) + len(reply)] = prompt + reply
    present = offsets <= np.array([[len(ids)] for ids in replies])
    return Replies._make((tokens, np.int32(starts[:, None] + offsets), present))
