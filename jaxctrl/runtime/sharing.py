"""Parts a request's arrays into those that fill its own row of a batch, and those that all rows share."""

from typing import Any

import jax
import numpy as np


class Shared:
    """Marks a part of a pytree that is too large to copy into each row, or whose leaves have no axis for rows.

    Requests can be in one batch only if their shared parts have the same `key`: by default, if they are one object.
    """

    def __init__(self, value: Any, key: Any = None) -> None:
        self.value = value
        self.key = id(value) if key is None else key


def shared(value: Any, key: Any = None) -> Any:
    """A `Shared`, typed so that it can stand where its value would."""
    return Shared(value, key)


def one_row(tree: Any) -> Any:
    """Adds a first axis for the rows to every leaf."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)


def split(tree: Any) -> tuple[Any, Any]:
    """The row's own leaves, with a number as an array of one; and the shared parts. Each has None for the other."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, Shared):
            return None
        array = np.atleast_1d(leaf)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    return jax.tree.map(own, tree), jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Shared) else None, tree)


def joined(own: Any, common: Any) -> Any:
    return jax.tree.map(
        lambda leaf, part: part if leaf is None else leaf, own, common, is_leaf=lambda leaf: leaf is None
    )


def shared_keys(tree: Any) -> tuple[Any, ...]:
    return tuple(leaf.key for leaf in jax.tree.leaves(tree) if isinstance(leaf, Shared))
