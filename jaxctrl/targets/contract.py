"""What methods ask of a kind of target."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.value_guide import ValueGuide
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import exists
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.options import BagSettings


class Reader(NamedTuple):
    """Who reads the text that a target is about: a model, in a chat or not, with the settings of bags."""

    pretrained: Pretrained
    bags: BagSettings
    is_chat: bool = False
    date: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Something to steer towards or away from, as it is known before a model is loaded.

    Attributes:
        source: What the user wrote for it, less the weight.
        option: The option of `generate` that takes `describe()`.
        reweighs: Whether it reweighs the candidates, whatever method steers by the other targets.
    """

    score_meaning: ClassVar[str] = "the attribute's own"
    """What its score is, in words."""

    steers: ClassVar[bool] = True
    """False if no method sees it, and it only chooses among finished texts."""

    source: str
    _: dataclasses.KW_ONLY
    option: str
    weight: float = 1.0
    avoided: bool = False
    reweighs: bool = False

    @property
    def is_lexical(self) -> bool:
        """As for its attribute. It decides which defaults apply."""
        return False

    @property
    def gains_from_a_vector(self) -> bool:
        """Whether a vector beside it buys more control for its nats than reweighing alone."""
        return True

    @property
    def model(self) -> str | None:
        """The model that it was made for."""
        return None

    @property
    def highlights(self) -> Sequence[str]:
        """The words that show it in a text."""
        return ()

    def fitted(self, reader: Reader) -> Self:
        """Its version for this model. It refuses a model that it cannot serve, and leaves costly work for later."""
        return self

    def attribute(self, reader: Reader) -> Attribute | None:
        """The attribute that steers towards it and scores it, whether or not it is avoided."""
        return None

    def guide(self, reader: Reader) -> TokenGuide | ValueGuide | None:
        """What reweighs the candidates, whether or not it is avoided. None if it does so by a second reading."""
        raise JaxctrlError(f"{self.source} cannot guide, as a guide or a list of words can. Use --method vector.")

    def direction(self, reader: Reader) -> Float[np.ndarray, "layers width"] | None:
        """Where its texts lie in the residual stream, if it knows."""
        return None

    def as_guide(self) -> Self | None:
        """The same target as the option `guides` would take it, if it can be one."""
        return self if self.reweighs else None

    def contents(self) -> Any:
        """What a file of samples knows it by, whatever its path. One that ships with jaxctrl goes by its name."""
        return self.source

    def portable(self) -> Self:
        """The same target, with a description that holds in any folder."""
        return self

    def opposite(self) -> Self:
        return dataclasses.replace(self, avoided=not self.avoided)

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
