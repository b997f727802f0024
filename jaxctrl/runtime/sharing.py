"""Parts a request's arrays into those that fill its own row of a batch, and those that all rows share."""

from collections.abc import Hashable
from typing import Generic, TypeVar, cast

import jax
import numpy as np
from jaxtyping import PyTree

from jaxctrl.runtime.memo import ByIdentity

Tree = TypeVar("Tree")


class _Shared(Generic[Tree]):
    def __init__(self, value: Tree, key: Hashable) -> None:
        self.value = value
        self.key = key


def shared(value: Tree, key: Hashable = None) -> Tree:
    """Marks a part of a pytree that is too large to copy into each row, or whose leaves have no axis for rows.

    Requests can be in one batch only if their shared parts have the same `key`: by default, if they are one object.
    The mark stands where its value would until `split` takes it off.
    """
    return cast(Tree, _Shared(value, ByIdentity(value) if key is None else key))


def one_row(tree: Tree) -> Tree:
    """Adds a first axis for the rows to every leaf."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)


def split(tree: Tree) -> tuple[Tree, Tree]:
    """Returns the row's own leaves, with a number as an array of one, and the shared parts.

    Each has None in the places of the other.
    """

    def own(leaf: np.ndarray | _Shared[Tree]) -> np.ndarray | None:
        if isinstance(leaf, _Shared):
            return None
        array = np.atleast_1d(leaf)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    common = jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, _Shared) else None, tree)
    return jax.tree.map(own, tree), common


def joined(own: Tree, common: Tree) -> Tree:
    """Undoes `split`."""
    return jax.tree.map(
        lambda leaf, part: part if leaf is None else leaf, own, common, is_leaf=lambda leaf: leaf is None
    )


def shared_keys(tree: PyTree) -> tuple[Hashable, ...]:
    """Returns the keys of the shared parts."""
    return tuple(leaf.key for leaf in jax.tree.leaves(tree) if isinstance(leaf, _Shared))
