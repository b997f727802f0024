"""Scales the directions that the method `vector` adds, and finds one from a loss."""

import numpy as np

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.vector import gradient_direction
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.compiling import Program
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Direction
from jaxctrl.targets.ordinary_text import probe

# As shares of the model's depth.
_FIRST_LAYER = 0.25
_LAST_LAYER = 0.75

# A direction's length in all its layers together, as a share of the residual stream's.
FROM_TEXTS = 0.42
FROM_WORDS = 0.3

_gradient_direction = Program(gradient_direction)


def direction_of_loss(attribute: Attribute, pretrained: Pretrained) -> Direction:
    """Follows an attribute's gradient on a page of ordinary text."""

    def find() -> Direction:
        return np.asarray(_gradient_direction(pretrained.model, attribute, probe(pretrained)))

    return in_middle_layers(priming.once(pretrained, attribute, find), FROM_WORDS)


def middle_layers(depth: int) -> range:
    """Returns the layers in which a direction is added."""
    first = int(_FIRST_LAYER * depth)
    return range(first, max(round(_LAST_LAYER * depth), first + 1))


def in_middle_layers(full: Direction, length: float) -> Direction:
    """Keeps a direction in the middle half of the layers, and shares `length` out among them."""
    layers = middle_layers(len(full))
    is_kept = np.isin(np.arange(len(full)), layers)
    return np.where(is_kept[:, None], full, 0) * length / len(layers)
