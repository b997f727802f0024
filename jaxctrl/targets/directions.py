"""The direction that `--method vector` adds, from the same topics and heads that PPLM takes."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.vector import gradient_direction
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.kinds import HeadClass, Target
from jaxctrl.targets.ordinary_text import ordinary_sentences

_PROBE_POSITIONS, _PROBE_ROWS = 12, 32

# From and to which share of the model's depth a direction is added, and its share of the stream's length in all.
_FROM_TEXT = (0.25, 0.75, 0.42)
_FROM_GRADIENT = (0.25, 0.75, 0.3)

_gradient_direction = jax.jit(gradient_direction)


def direction(
    pretrained: Pretrained, targets: Sequence[Target], attributes: Sequence[Attribute]
) -> Float[np.ndarray, "layers width"]:
    """A head from `head train` knows where its classes' texts lie. For any other target, follow its gradient."""
    model = pretrained.model
    total = np.zeros((model.depth, model.width), np.float32)
    for target, attribute in zip(targets, attributes, strict=True):
        stored = target.head.directions if isinstance(target, HeadClass) else None
        if isinstance(target, HeadClass) and stored is not None and stored.shape[1:] == total.shape:
            part = _spread(stored[target.head.class_index(target.label)], *_FROM_TEXT)
        else:
            wanted = attribute.attribute if isinstance(attribute, Avoid) else attribute
            part = _spread(np.asarray(_gradient_direction(model, wanted, _probe(pretrained))), *_FROM_GRADIENT)
        total += part * target.weight * (-1 if target.avoided else 1)
    return total


def _spread(full: Float[np.ndarray, "layers width"], start: float, stop: float, share: float) -> np.ndarray:
    first = int(start * len(full))
    layers = np.arange(first, max(round(stop * len(full)), first + 1))
    return full * np.isin(np.arange(len(full)), layers)[:, None] * share / len(layers)


def _probe(pretrained: Pretrained) -> Int[np.ndarray, "rows positions"]:
    """Pieces of ordinary text, each after the start token."""
    start = pretrained.encode("")
    tokens = pretrained.encode(" ".join(ordinary_sentences()))[len(start) :]
    pieces = np.resize(tokens, (_PROBE_ROWS, min(_PROBE_POSITIONS, pretrained.model.context) - len(start)))
    return np.array([[*start, *piece] for piece in pieces], np.int32)
