"""The direction that `--method vector` adds, from any target."""

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.vector import gradient_direction
from jaxctrl.runtime.compiling import Program
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.ordinary_text import probe
from jaxctrl.targets.words.target import Topic

Direction = Float[np.ndarray, "layers width"]

_FIRST_LAYER = 0.25
_LAST_LAYER = 0.75
"""As shares of the model's depth."""

FROM_TEXTS = 0.42
FROM_WORDS = 0.3
"""A direction's length in all its layers together, as a share of the residual stream's."""

_gradient_direction = Program(gradient_direction)


def direction_of(target: Target, attribute: Attribute, reader: Reader) -> Direction:
    """A guide, and a head from `head train`, know where their texts lie. For any other target, follow its gradient."""
    pretrained = reader.pretrained
    known = target.direction(reader)
    if known is not None and known.shape == (pretrained.model.depth, pretrained.model.width):
        return in_middle_layers(known, FROM_WORDS if isinstance(target, Topic) else FROM_TEXTS)
    found = priming.once(
        pretrained, attribute, lambda: np.asarray(_gradient_direction(pretrained.model, attribute, probe(pretrained)))
    )
    return in_middle_layers(found, FROM_WORDS)


def in_middle_layers(full: Direction, length: float) -> Direction:
    first = int(_FIRST_LAYER * len(full))
    layers = np.arange(first, max(round(_LAST_LAYER * len(full)), first + 1))
    return full * np.isin(np.arange(len(full)), layers)[:, None] * length / len(layers)
