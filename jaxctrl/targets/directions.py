"""The direction that `--method vector` adds, from any target."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.core.methods.vector import Direction, gradient_direction
from jaxctrl.support import compiling
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.ordinary_text import probe
from jaxctrl.targets.topic import Topic

# From and to which share of the model's depth a direction is added, and its share of the stream's length in all.
_FROM_TEXT = (0.25, 0.75, 0.42)
_FROM_GRADIENT = _FROM_A_LIST = (0.25, 0.75, 0.3)

_gradient_direction = compiling.jit(gradient_direction)


def direction(aim: Aim, settings: Mapping[str, Any]) -> Direction:
    """A guide, and a head from `head train`, know where their texts lie. For any other target, follow its gradient."""
    model = aim.pretrained.model
    total = np.zeros((model.depth, model.width), np.float32)
    for target, attribute in zip(aim.targets, aim.wanted, strict=True):
        known = target.known_direction(aim.pretrained)
        if known is not None and known.shape == total.shape:
            part = _spread(known, *(_FROM_A_LIST if isinstance(target, Topic) else _FROM_TEXT))
        else:
            part = _spread(np.asarray(_gradient_direction(model, attribute, probe(aim.pretrained))), *_FROM_GRADIENT)
        total += part * target.weight * (-1 if target.avoided else 1)
    if aim.pair:
        total += _spread(aim.pair.direction(aim.pretrained, settings["chat"], settings["date"]), *_FROM_TEXT)
    return jnp.asarray(total)


def _spread(full: Float[np.ndarray, "layers width"], start: float, stop: float, share: float) -> np.ndarray:
    first = int(start * len(full))
    layers = np.arange(first, max(round(stop * len(full)), first + 1))
    return full * np.isin(np.arange(len(full)), layers)[:, None] * share / len(layers)
