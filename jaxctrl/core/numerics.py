"""Array helpers shared by the whole core."""

from contextlib import AbstractContextManager
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree, Shaped

Tree = TypeVar("Tree")

_NARROWER = {"float64": jnp.float32, "int64": jnp.int32}


def precision_scope() -> AbstractContextManager[None]:
    """Makes products true float32, unless the user chose otherwise with `jax.default_matmul_precision`."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def einsum(subscripts: str, *operands: Array) -> Float[Array, "..."]:
    """Calls `jnp.einsum` at that precision, and accumulates in float32."""
    with precision_scope():
        return jnp.einsum(subscripts, *operands, preferred_element_type=jnp.float32)


def arange(start: int, stop: int | None = None, step: int | None = None) -> Int[Array, "count"]:
    """Calls `jnp.arange` in int32, as every index of the core is, even where the user has enabled 64 bits."""
    return jnp.arange(start, stop, step, jnp.int32)


def argmax(scores: Array) -> Int[Array, "..."]:
    """Returns the place of the largest along the last axis, in int32."""
    return jax.lax.argmax(scores, scores.ndim - 1, jnp.int32)


@jax.custom_batching.custom_vmap
def largest(values: Shaped[Array, "..."]) -> Shaped[Array, ""]:
    """Returns the largest value, under `vmap` over all its cases too. For truth values, that is whether any holds.

    It decides whether or how long a loop runs. If that differed by case, `vmap` would copy the weights for each.
    """
    return values.max()


largest.def_vmap(lambda size, is_batched, values: (largest(values), False))


def narrowed(tree: Tree) -> Tree:
    """Converts a pytree to 32 bits. Where the user has enabled 64, their settings and tokens have that many."""

    def narrow(leaf: PyTree) -> PyTree:
        dtype = _NARROWER.get(str(getattr(leaf, "dtype", "")))
        return leaf if dtype is None else leaf.astype(dtype)

    return jax.tree.map(narrow, tree)


def per_row(setting: ArrayLike, like: Array) -> Array:
    """Shapes a scalar, or one value for each row, to broadcast against `like`."""
    return jnp.reshape(setting, (-1,) + (1,) * (like.ndim - 1))


def soft_capped(scores: Float[Array, "*shape"], cap: float) -> Float[Array, "*shape"]:
    """Squeezes values to within ±`cap`. A cap of 0 is none."""
    return cap * jnp.tanh(scores / cap) if cap else scores


def round_up(size: int, multiple: int) -> int:
    """Returns the least multiple that is at least this size."""
    return -(-size // multiple) * multiple
