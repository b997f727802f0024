"""The cache of the tuned models: all layers in one array, so that a scan over layers compiles one of them."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.lm.cache import Cache, KeyValue, attend_to_past
from jaxctrl.core.lm.transposes import with_transpose
from jaxctrl.core.numerics import arange, einsum, largest, round_up

BLOCK = 32
"""On the CPU, a cache is read in blocks of this many positions, up to the longest row. Its capacity costs no time."""


class Stack(NamedTuple):
    """The keys and values of several layers."""

    key: Float[Array, "rows layers heads positions head_width"]
    value: Float[Array, "rows layers heads positions head_width"]

    def unstacked(self) -> tuple[KeyValue, ...]:
        return tuple(KeyValue(self.key[:, layer], self.value[:, layer]) for layer in range(self.key.shape[1]))


class Factors(NamedTuple):
    """One query's gradient by the keys, or by the values, is the outer product of these two."""

    positions: Float[Array, "*layers rows heads group capacity"]
    features: Float[Array, "*layers rows heads group head_width"]


Taps = tuple[Factors, Factors]
"""Zeros that a step reads and ignores. Their gradient is defined as the factors of that by the keys and the values."""


_LayerOfStack = tuple[Array, Int[Array, ""], Int[Array, "rows"]]
"""A stack of keys or of values, one of its layers, and the length of each row."""


class StackedCache(struct.PyTreeNode):
    """A cache with the parts of `Cache` that a method needs: `length`, `append`, `grown` and `split`.

    `width` is the model's, and `group` of its query heads share each key.
    """

    stack: Stack
    length: Int[Array, "rows"]
    width: int = struct.field(pytree_node=False)
    group: int = struct.field(pytree_node=False)
    taps: Taps | None = None

    @property
    def capacity(self) -> int:
        return self.stack.key.shape[3]

    @property
    def depth(self) -> int:
        return self.stack.key.shape[1]

    def grown(self, capacity: int) -> Self:
        padding = ((0, 0), (0, 0), (0, 0), (0, round_up(capacity, BLOCK) - self.capacity), (0, 0))
        return self.replace(stack=jax.tree.map(lambda array: jnp.pad(array, padding), self.stack))

    def append(self, entry: Stack) -> Self:
        """Adds the entry's positions to every row."""
        count = entry.key.shape[3]
        index = self._index(self.length[:, None] + arange(count)[None])
        stack = jax.tree.map(lambda array, new: array.at[index].set(new, mode="drop"), self.stack, entry)
        return self.replace(stack=stack, length=self.length + count)

    def split(self, layer: int) -> tuple[Self, Self]:
        below, rest = (Stack(*(array[:, part] for array in self.stack)) for part in (slice(layer), slice(layer, None)))
        return self.replace(stack=below), self.replace(stack=rest)

    def unstacked(self) -> Cache:
        return Cache(self.stack.unstacked(), self.length)

    def holding(self, cache: Cache) -> Self:
        """Undoes `unstacked`."""
        stack = Stack(*(jnp.stack(arrays, axis=1) for arrays in zip(*cache.layers, strict=True)))
        return self.replace(stack=stack, length=cache.length)

    def no_taps(self) -> Taps:
        """Returns taps that change nothing, whose gradients are the factors of the cache's gradient."""
        rows, layers, heads, capacity, head_width = self.stack.key.shape
        shape = layers, rows, heads, self.group
        zeros = Factors(*(jnp.zeros((*shape, size), jnp.float32) for size in (capacity, head_width)))
        return zeros, zeros

    def no_entry(self) -> Stack:
        """Returns zeros in the shape of one position's keys and values."""
        return jax.tree.map(lambda array: jnp.zeros_like(array[:, :, :, :1]), self.stack)

    def plus(self, change: Taps, start: Int[Array, "rows"]) -> Self:
        """Adds outer products over a window of positions."""
        index = self._index(start[:, None] + arange(change[0].positions.shape[-1])[None])
        sums = (array.at[index].add(_outer(*factors)) for array, factors in zip(self.stack, change, strict=True))
        return self.replace(stack=Stack(*sums))

    def plus_whole(self, change: Taps, reach: Int[Array, "rows"]) -> Self:
        """Adds outer products over all positions. From `reach` on they must be zero."""

        def added(array: Array, factors: Factors) -> Array:
            def add_block(start: Array, array: Array) -> Array:
                total = _block(array, start, 3) + _outer(_block(factors.positions, start, 4), factors.features)
                return jax.lax.dynamic_update_slice_in_dim(array, total, start, 3, allow_negative_indices=False)

            return (
                _over_blocks(reach, self.capacity, add_block, array) if platform.on_cpu() else array + _outer(*factors)
            )

        return self.replace(stack=Stack(*map(added, self.stack, change)))

    def _index(self, positions: Int[Array, "rows count"]) -> tuple[Array, ...]:
        """Indexes the layers and heads too, since XLA scatters in place only along leading axes."""
        leading = jnp.indices(self.stack.key.shape[:3], jnp.int32, sparse=True)
        return *(axis[..., None] for axis in leading), positions[:, None, None]


class StackedView(NamedTuple):
    """What one layer's attention reads from a stacked cache."""

    cache: StackedCache
    layer: Int[Array, ""]
    taps: Taps | None

    def attend(
        self,
        query: Float[Array, "rows heads group head_width"],
        current: KeyValue,
        visible: Bool[Array, "rows capacity"],
        cap: float,
    ) -> Float[Array, "rows heads group head_width"]:
        """Attends to this layer's past and to the present."""
        keys, values = self.cache.stack
        place = (self.layer, self.cache.length)

        def scores(query: Array) -> Array:
            result = _along_features((keys, *place), query)
            return result if self.taps is None else _tap(result, query, tuple(self.taps[0]))

        def mixed(weights: Array) -> Array:
            result = _along_positions((values, *place), weights)
            return result if self.taps is None else _tap(result, weights, tuple(self.taps[1])[::-1])

        return attend_to_past(query, current, visible, scores, mixed, cap)


@jax.custom_vjp
def _tap(product: Array, operand: Array, taps: tuple[Array, ...]) -> Array:
    """Passes a product with the cache on. The taps' gradient is that of the product, and its other operand."""
    return product


_tap.defvjp(lambda product, operand, _: (product, operand), lambda operand, slope: (slope, None, (slope, operand)))


def _outer(positions: Array, features: Array) -> Float[Array, "rows layers heads positions head_width"]:
    return jnp.moveaxis((positions[..., None] * features[..., None, :]).sum(axis=3), 0, 1)


def _block(array: Array, start: Array, axis: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, BLOCK, axis, allow_negative_indices=False)


def _over_blocks(
    length: Int[Array, "rows"], capacity: int, body: Callable[[Array, Array], Array], first: Array
) -> Array:
    blocks = jnp.minimum(largest(length) + BLOCK - 1, capacity) // BLOCK
    return jax.lax.fori_loop(0, blocks, lambda block, carry: body(block * BLOCK, carry), first)


def _layer_block(stack: Array, layer: Array, start: Array) -> Array:
    rows, _, heads, _, head_width = stack.shape
    sizes = (rows, 1, heads, BLOCK, head_width)
    first = np.int32(0)
    return jax.lax.dynamic_slice(stack, (first, layer, first, start, first), sizes, allow_negative_indices=False)[:, 0]


def _whole(subscripts: str) -> Callable[[_LayerOfStack, Array], Array]:
    return lambda held, x: einsum(subscripts, x, jax.lax.dynamic_index_in_dim(held[0], held[1], 1, keepdims=False))


_BY_FEATURES = "bhgd,bhtd->bhgt"
_BY_POSITIONS = "bhgt,bhtd->bhgd"


def _by_features(held: _LayerOfStack, vectors: Array) -> Array:
    stack, layer, length = held
    if not platform.on_cpu():
        return _whole(_BY_FEATURES)(held, vectors)

    def fill(start: Array, result: Array) -> Array:
        part = einsum(_BY_FEATURES, vectors, _layer_block(stack, layer, start))
        return jax.lax.dynamic_update_slice_in_dim(result, part, start, 3, allow_negative_indices=False)

    return _over_blocks(length, stack.shape[3], fill, jnp.zeros((*vectors.shape[:3], stack.shape[3]), jnp.float32))


def _by_positions(held: _LayerOfStack, weights: Array) -> Array:
    stack, layer, length = held
    if not platform.on_cpu():
        return _whole(_BY_POSITIONS)(held, weights)

    def add(start: Array, total: Array) -> Array:
        return total + einsum(_BY_POSITIONS, _block(weights, start, 3), _layer_block(stack, layer, start))

    return _over_blocks(length, stack.shape[3], add, jnp.zeros((*weights.shape[:3], stack.shape[4]), jnp.float32))


_along_features = with_transpose(_by_features, _by_positions, _whole(_BY_FEATURES))
_along_positions = with_transpose(_by_positions, _by_features, _whole(_BY_POSITIONS))
