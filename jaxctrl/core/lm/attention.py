"""One layer's attention: within a text, or from new positions to a cache."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.lm.cache import KeyValue, LayerView
from jaxctrl.core.lm.cache_products import block_of
from jaxctrl.core.lm.linear import to_columns, to_rows
from jaxctrl.core.lm.stacked_cache import StackedView
from jaxctrl.core.numerics import arange, einsum, largest, soft_capped

Heads = Float[Array, "rows _heads positions head_width"]
Grouped = Float[Array, "rows heads queries head_width"]
"""The queries of the heads that share a key, one head's positions after another's."""

_BLOCK = 128
"""On a CPU, a chunk attends to so many positions at a time, and stops at the longest row."""


class _Mixture(NamedTuple):
    """A softmax's weighted sum of values, which takes the positions in parts. Weights are relative to `highest`."""

    highest: Float[Array, "rows heads queries 1"]
    total: Float[Array, "rows heads queries 1"]
    values: Grouped

    @classmethod
    def of(cls, scores: Array, values: Array, highest: ArrayLike = -jnp.inf) -> "_Mixture":
        highest = jax.lax.stop_gradient(jnp.maximum(highest, scores.max(axis=-1, keepdims=True)))
        weights = jnp.exp(scores - highest)
        return cls(highest, weights.sum(axis=-1, keepdims=True), einsum("bhqt,bhtd->bhqd", weights, values))

    def plus(self, scores: Array, values: Array) -> "_Mixture":
        new = self.of(scores, values, self.highest)
        scale = jnp.exp(self.highest - new.highest)
        return _Mixture(new.highest, new.total + scale * self.total, new.values + scale * self.values)


class Attention(NamedTuple):
    """Attends for one layer.

    Attributes:
        layer: Its number.
        positions: Those of the queries.
        past: The layer's view of a cache, or None while a whole text is read.
        cap: A soft cap on the scores, or 0.
    """

    layer: Int[Array, ""]
    positions: Int[Array, "rows positions"]
    past: LayerView | StackedView | None
    cap: float = 0.0

    def heads(self, projected: Float[Array, "features columns"], count: int) -> Heads:
        """Splits a projection into so many heads."""
        return to_rows(projected, self.positions.shape).reshape(*self.positions.shape, count, -1).swapaxes(1, 2)

    def __call__(self, query: Heads, own: KeyValue, windows: tuple[int, ...]) -> Float[Array, "features columns"]:
        """Mixes the values of the past and of the new positions.

        Args:
            query: It is already scaled, and several of its heads may share a key.
            own: The keys and values of the new positions.
            windows: One for each layer, which counts the query's own position. 0 is none.
        """
        rows, _, count, head_width = query.shape
        grouped = query.reshape(rows, own.key.shape[1], -1, head_width)
        if self.past is None:
            mixed = einsum("bhqt,bhtd->bhqd", jax.nn.softmax(self._own_scores(grouped, own, windows)), own.value)
        elif isinstance(self.past, LayerView):
            visible = self._is_in_reach(self.positions - arange(self.past.visible.shape[1])[None], 1, windows)
            mixed = self.past._replace(visible=visible).attend(grouped, own, self.cap)
        elif count == 1 and len(self.past.cache.length) == rows:
            visible = self._is_in_reach(self.positions - arange(self.past.cache.capacity)[None], 1, windows)
            mixed = self.past.attend(grouped, own, visible, self.cap)
        else:
            mixed = self._from_chunk(grouped, own, self.past, windows)
        return to_columns(mixed.reshape(query.shape).swapaxes(1, 2).reshape(rows, count, -1))

    def _own_scores(self, grouped: Grouped, own: KeyValue, windows: tuple[int, ...]) -> Array:
        """Scores the new positions against each other."""
        count = own.key.shape[2]
        earlier = self._is_in_reach(arange(count)[:, None] - arange(count)[None], 0, windows)
        earlier = jnp.tile(earlier, (grouped.shape[2] // count, 1))[None, None]
        return jnp.where(earlier, soft_capped(einsum("bhqd,bhtd->bhqt", grouped, own.key), self.cap), -jnp.inf)

    def _from_chunk(self, grouped: Grouped, own: KeyValue, past: StackedView, windows: tuple[int, ...]) -> Grouped:
        """Attends from several positions. Rows that share a cache of one row read it without a copy each."""
        cache = past.cache
        size = min(cache.capacity, _BLOCK) if platform.on_cpu() else cache.capacity

        def with_block(mixture: _Mixture, first: Int[Array, ""]) -> _Mixture:
            start = jnp.minimum(first, cache.capacity - size)  # The last block may overlap the one before.
            keys, values = (block_of(array, past.layer, start, size) for array in cache.stack)
            slots = (start + arange(size))[None, None]
            is_held = (first <= slots) & (slots < cache.length[:, None, None])
            visible = is_held & self._is_in_reach(self.positions[..., None] - slots, 1, windows)
            scores = soft_capped(einsum("bhqd,bhtd->bhqt", grouped, keys), self.cap)
            return mixture.plus(jnp.where(jnp.tile(visible, (1, cache.group, 1))[:, None], scores, -jnp.inf), values)

        def turn(mixture: _Mixture, first: Int[Array, ""]) -> tuple[_Mixture, None]:
            is_needed = first < largest(cache.length)
            return platform.with_shortcut(is_needed, lambda: with_block(mixture, first), lambda: mixture), None

        of_own = _Mixture.of(self._own_scores(grouped, own, windows), own.value)
        mixture, _ = jax.lax.scan(turn, of_own, size * arange(math.ceil(cache.capacity / size)))
        return mixture.values / mixture.total

    def _is_in_reach(self, distance: Array, nearest: int, windows: tuple[int, ...]) -> Array:
        if not any(windows):
            return distance >= nearest
        window = jnp.array(windows)[self.layer]
        return (distance >= nearest) & ((distance < window) | (window == 0))
