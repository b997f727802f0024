"""Products with one layer of a stacked cache, and sums into it, in the way that suits each backend."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.lm.transposes import with_transpose
from jaxctrl.core.numerics import einsum, largest

BLOCK = 32
"""On the CPU, a cache is read in blocks of this many positions, up to the longest row. Its capacity costs no time."""

Stacked = Float[Array, "rows layers heads capacity head_width"]
OverFeatures = Float[Array, "rows heads group head_width"]
OverPositions = Float[Array, "rows heads group capacity"]
LayerOfStack = tuple[Stacked, Int[Array, ""], Int[Array, "rows"]]
"""A stack of keys or of values, one of its layers, and the length of each row."""


def outer(positions: Array, features: Array) -> Float[Array, "rows layers heads positions head_width"]:
    """Sums a group's outer products. The factors have the layers first."""
    return jnp.moveaxis((positions[..., None] * features[..., None, :]).sum(axis=3), 0, 1)


def block_of(
    stack: Stacked, layer: Int[Array, ""], start: Int[Array, ""], size: int = BLOCK
) -> Float[Array, "rows heads size head_width"]:
    """Returns some positions of one layer, in float32."""
    rows, _, heads, _, head_width = stack.shape
    first = np.int32(0)
    corner = (first, layer, first, start, first)
    sizes = (rows, 1, heads, size, head_width)
    block = platform.moving(lambda own: jax.lax.dynamic_slice(own, corner, sizes, allow_negative_indices=False), stack)
    return block[:, 0].astype(jnp.float32)


def _layer_of(stack: Stacked, layer: Int[Array, ""]) -> Float[Array, "rows heads capacity head_width"]:
    return jax.lax.dynamic_index_in_dim(stack, layer, 1, keepdims=False).astype(jnp.float32)


class _Whole:
    """An accelerator's way. As plain sums, its products read the stack where it lies.

    For a matrix product, XLA would first copy the layer.
    """

    @staticmethod
    def along_features(held: LayerOfStack, vectors: OverFeatures) -> OverPositions:
        stack, layer, _ = held
        return (_layer_of(stack, layer)[:, :, None] * vectors[:, :, :, None]).sum(axis=-1)

    @staticmethod
    def along_positions(held: LayerOfStack, weights: OverPositions) -> OverFeatures:
        stack, layer, _ = held
        return (_layer_of(stack, layer)[:, :, None] * weights[..., None]).sum(axis=-2)

    @staticmethod
    def plus_outer(stack: Stacked, positions: Array, features: Array, reach: Int[Array, "rows"]) -> Stacked:
        return stack + outer(positions, features)


class _InBlocks:
    """A CPU's way, which stops at the longest row."""

    @staticmethod
    def along_features(held: LayerOfStack, vectors: OverFeatures) -> OverPositions:
        stack, layer, length = held
        capacity = stack.shape[3]

        def fill(start: Array, result: Array) -> Array:
            part = einsum("bhgd,bhtd->bhgt", vectors, block_of(stack, layer, start))
            return jax.lax.dynamic_update_slice_in_dim(result, part, start, 3, allow_negative_indices=False)

        return _over_blocks(length, capacity, fill, jnp.zeros((*vectors.shape[:3], capacity), jnp.float32))

    @staticmethod
    def along_positions(held: LayerOfStack, weights: OverPositions) -> OverFeatures:
        stack, layer, length = held
        capacity, head_width = stack.shape[3:]

        def add(start: Array, total: Array) -> Array:
            return total + einsum("bhgt,bhtd->bhgd", _block(weights, start, 3), block_of(stack, layer, start))

        return _over_blocks(length, capacity, add, jnp.zeros((*weights.shape[:3], head_width), jnp.float32))

    @staticmethod
    def plus_outer(stack: Stacked, positions: Array, features: Array, reach: Int[Array, "rows"]) -> Stacked:
        def add(start: Array, stack: Array) -> Array:
            total = _block(stack, start, 3) + outer(_block(positions, start, 4), features)
            return jax.lax.dynamic_update_slice_in_dim(stack, total, start, 3, allow_negative_indices=False)

        return _over_blocks(reach, stack.shape[3], add, stack)


def _way() -> type[_Whole | _InBlocks]:
    return _InBlocks if platform.on_cpu() else _Whole


def plus_outer(stack: Stacked, positions: Array, features: Array, reach: Int[Array, "rows"]) -> Stacked:
    """Adds outer products over all positions. From `reach` on they must be zero."""
    return _way().plus_outer(stack, positions, features, reach)


def _by_features(held: LayerOfStack, vectors: OverFeatures) -> OverPositions:
    return _way().along_features(held, vectors)


def _by_positions(held: LayerOfStack, weights: OverPositions) -> OverFeatures:
    return _way().along_positions(held, weights)


along_features = with_transpose(_by_features, _by_positions, _Whole.along_features)
along_positions = with_transpose(_by_positions, _by_features, _Whole.along_positions)


def _block(array: Array, start: Array, axis: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, BLOCK, axis, allow_negative_indices=False)


def _over_blocks(
    length: Int[Array, "rows"], capacity: int, body: Callable[[Array, Array], Array], first: Array
) -> Array:
    blocks = jnp.minimum(largest(length) + BLOCK - 1, capacity) // BLOCK
    return jax.lax.fori_loop(0, blocks, lambda block, carry: body(block * BLOCK, carry), first)
