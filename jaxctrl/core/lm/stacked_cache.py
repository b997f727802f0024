"""The cache of the tuned models: all layers in one array, so that one kernel writes to them all."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core import platform
from jaxctrl.core.lm.cache import Cache, KeyValue, attend_to_past
from jaxctrl.core.lm.cache_products import BLOCK, along_features, along_positions, outer, plus_outer
from jaxctrl.core.numerics import arange, round_up


class Stack(NamedTuple):
    """The keys and values of several layers."""

    key: Float[Array, "rows layers heads positions head_width"]
    value: Float[Array, "rows layers heads positions head_width"]

    def as_type(self, dtype: DTypeLike) -> "Stack":
        return Stack(self.key.astype(dtype), self.value.astype(dtype))

    def unstacked(self) -> tuple[KeyValue, ...]:
        return tuple(KeyValue(self.key[:, layer], self.value[:, layer]) for layer in range(self.key.shape[1]))


class Factors(NamedTuple):
    """One query's gradient by the keys, or by the values, is the outer product of these two."""

    positions: Float[Array, "*layers rows heads group capacity"]
    features: Float[Array, "*layers rows heads group head_width"]


Taps = tuple[Factors, Factors]
"""Zeros that a step reads and ignores. Their gradient is defined as the factors of that by the keys and the values."""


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

    @property
    def dtype(self) -> DTypeLike:
        return self.stack.key.dtype

    def in_float32(self) -> Self:
        """Widens the cache, so that small changes to it are not rounded away."""
        return self.replace(stack=self.stack.as_type(jnp.float32))

    def grown(self, capacity: int) -> Self:
        padding = ((0, 0), (0, 0), (0, 0), (0, round_up(capacity, BLOCK) - self.capacity), (0, 0))
        return self.replace(stack=jax.tree.map(lambda array: jnp.pad(array, padding), self.stack))

    def append(self, entry: Stack) -> Self:
        """Adds the entry's positions to every row."""
        count = entry.key.shape[3]
        index = self._index(self.length[:, None] + arange(count)[None])

        def written(array: Array, new: Array) -> Array:
            return array.at[index].set(new, mode="drop")

        stack = jax.tree.map(functools.partial(platform.moving, written), self.stack, entry.as_type(self.dtype))
        return self.replace(stack=stack, length=self.length + count)

    def split(self, layer: int) -> tuple[Self, Self]:
        below, rest = (Stack(*(array[:, part] for array in self.stack)) for part in (slice(layer), slice(layer, None)))
        return self.replace(stack=below), self.replace(stack=rest)

    def unstacked(self) -> Cache:
        return Cache(self.in_float32().stack.unstacked(), self.length)

    def holding(self, cache: Cache) -> Self:
        """Undoes `unstacked`."""
        stack = Stack(*(jnp.stack(arrays, axis=1) for arrays in zip(*cache.layers, strict=True)))
        return self.replace(stack=stack.as_type(self.dtype), length=cache.length)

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
        sums = (array.at[index].add(outer(*factors)) for array, factors in zip(self.stack, change, strict=True))
        return self.replace(stack=Stack(*sums))

    def plus_whole(self, change: Taps, reach: Int[Array, "rows"]) -> Self:
        """Adds outer products over all positions. From `reach` on they must be zero."""
        sums = (plus_outer(array, *factors, reach) for array, factors in zip(self.stack, change, strict=True))
        return self.replace(stack=Stack(*sums))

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
            result = along_features((keys, *place), query)
            return result if self.taps is None else _tap(result, query, tuple(self.taps[0]))

        def mixed(weights: Array) -> Array:
            result = along_positions((values, *place), weights)
            return result if self.taps is None else _tap(result, weights, tuple(self.taps[1])[::-1])

        return attend_to_past(query, current, visible, scores, mixed, cap)


@jax.custom_vjp
def _tap(product: Array, operand: Array, taps: tuple[Array, ...]) -> Array:
    """Passes a product with the cache on. The taps' gradient is that of the product, and its other operand."""
    return product


_tap.defvjp(lambda product, operand, _: (product, operand), lambda operand, slope: (slope, None, (slope, operand)))


def is_stacked(part: PyTree) -> bool:
    """Tells whether a part of a pytree is such a cache."""
    return isinstance(part, StackedCache)


def with_plain_caches(state: PyTree) -> PyTree:
    """Gives a state's caches the layout that every backend has."""
    return jax.tree.map(lambda part: part.unstacked() if is_stacked(part) else part, state, is_leaf=is_stacked)
