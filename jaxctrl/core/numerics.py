"""Array helpers shared by the whole core."""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def precision_scope() -> AbstractContextManager[None]:
    """True float32 products, unless the user chose otherwise with `jax.default_matmul_precision`."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def einsum(subscripts: str, *operands: Array) -> Float[Array, "..."]:
    """`jnp.einsum` at that precision, accumulated in float32."""
    with precision_scope():
        return jnp.einsum(subscripts, *operands, preferred_element_type=jnp.float32)


def per_row(setting: ArrayLike, like: Array) -> Array:
    """Shapes a scalar, or one value for each row, to broadcast against `like`."""
    return jnp.reshape(setting, (-1,) + (1,) * (like.ndim - 1))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
