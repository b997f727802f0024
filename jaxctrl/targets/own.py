"""A user's own attribute as a target."""

import dataclasses
import numbers
from typing import Self

import jax
import numpy as np

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.signals import Signal


@dataclasses.dataclass(frozen=True, eq=False)
class OwnAttribute(Target):
    """A user's `Attribute`. No file can hold the object, so its source is only the name of its class."""

    given: Attribute

    @classmethod
    def parse(cls, given: object, prefer_paper: bool = False) -> Self:
        """Takes one value of the option `attributes`."""
        if not isinstance(given, Attribute):
            raise JaxctrlError(
                f"attributes takes Attribute objects, not {given!r:.60}. "
                "A file holds only their names: pass them again."
            )
        require_arrays(given)
        return cls(type(given).__name__, given, option="attributes")

    @property
    def signals(self) -> Signal:
        return Signal.LOSS | Signal.SCORE

    @property
    def is_lexical(self) -> bool:
        return self.given.is_lexical

    @property
    def users_attribute(self) -> Attribute:
        return self.given

    def attribute(self, reader: Reader) -> Attribute:
        return self.given

    def contents(self) -> Attribute:
        return self.given


def require_arrays(own: object) -> None:
    """Refuses a user's attribute or method that cannot go into compiled code as an argument."""
    for path, leaf in jax.tree.leaves_with_path(own):
        require(
            isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Number),
            f"{type(own).__name__}{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, not an array or a number. "
            "Declare that field with flax.struct.field(pytree_node=False).",
        )
