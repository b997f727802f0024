"""A user's own attribute as a target."""

import dataclasses
import numbers
from typing import Any, Self

import jax
import numpy as np

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.targets.contract import Reader, Target


@dataclasses.dataclass(frozen=True, eq=False)
class OwnAttribute(Target):
    """No file can hold the object, so its description is only the name of its class."""

    given: Attribute

    @classmethod
    def parse(cls, given: Any, prefer_paper: bool = False) -> Self:
        require(
            isinstance(given, Attribute),
            f"attributes takes Attribute objects, not {given!r:.60}. A file holds only their names: pass them again.",
        )
        require_arrays(given)
        return cls(type(given).__name__, given, option="attributes")

    @property
    def is_lexical(self) -> bool:
        return self.given.is_lexical

    def attribute(self, reader: Reader) -> Attribute:
        return self.given

    def contents(self) -> Attribute:
        return self.given


def require_arrays(own: Any) -> None:
    """A user's attribute or method goes into compiled code as an argument."""
    for path, leaf in jax.tree.leaves_with_path(own):
        require(
            isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Number),
            f"{type(own).__name__}{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, not an array or a number. "
            "Declare that field with flax.struct.field(pytree_node=False).",
        )
