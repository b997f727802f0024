"""What generation asks of a kind of target."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import exists


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Something to steer towards or away from, as it is known before a model is loaded.

    Attributes:
        source: What the user wrote for it, less the weight.
        option: The option of `generate` that takes `describe()`.
        is_guide: Whether it reweighs the candidates, whatever method steers by the other targets.
    """

    source: str
    _: dataclasses.KW_ONLY
    option: str
    weight: float = 1.0
    avoided: bool = False
    is_guide: bool = False

    def attribute(self, pretrained: Pretrained, settings: Mapping[str, Any]) -> Attribute:
        """The attribute that steers towards it, whether or not it is avoided."""
        raise NotImplementedError

    @property
    def is_lexical(self) -> bool:
        """As for its attribute. It decides which defaults apply."""
        return False

    @property
    def model(self) -> str | None:
        """The model that it was made for."""
        return None

    @property
    def highlights(self) -> Sequence[str]:
        """The words that show it in a text."""
        return ()

    def fitted(self, pretrained: Pretrained) -> Self:
        """Its version for this model."""
        return self

    def guide(self) -> TokenGuide:
        """Of a fitted target that `is_guide`, whether or not it is avoided."""
        raise JaxctrlError(f"{self.source} cannot guide, as a guide or a list of words can. Use --method vector.")

    def known_direction(self, pretrained: Pretrained) -> Float[np.ndarray, "layers width"] | None:
        """Where its texts lie in the residual stream."""
        return None

    def portable(self) -> Self:
        """The same target, with a description that holds in any folder."""
        return self

    def describe(self) -> str:
        return self.source if self.weight == 1 else f"{self.source}@{self.weight}"


def split_weight(spec: str) -> tuple[str, float]:
    """Reads `SOURCE[@WEIGHT]`."""
    require(isinstance(spec, str), f"Expected a name, a path or words, not an object of type {type(spec).__name__}.")
    source, separator, suffix = spec.rpartition("@")
    try:
        weight = float(suffix)
    except ValueError:
        return spec, 1.0
    if not separator or exists(spec):
        return spec, 1.0
    require(0 < weight < math.inf, f"The weight in {spec!r} must be a number above 0.")
    return source, weight
