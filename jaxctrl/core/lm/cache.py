"""The key-value cache, and attention over it.

Slot `i` of a row holds position `i` of that row's text, so rows of different lengths need no padding mask
beyond their `length`.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.numerics import arange, einsum, soft_capped


class KeyValue(NamedTuple):
    """One layer's keys and values."""

    key: Float[Array, "rows heads positions head_width"]
    value: Float[Array, "rows heads positions head_width"]


Layers = tuple[KeyValue, ...]


def attend_to_past(
    query: Float[Array, "rows heads group head_width"],
    current: KeyValue,
    visible: Bool[Array, "rows capacity"],
    scores_fn: Callable[[Array], Array],
    mixed_fn: Callable[[Array], Array],
    cap: float,
) -> Float[Array, "rows heads group head_width"]:
    """Attends to the past and the present. The two functions multiply by the past's keys and values."""
    scores = jnp.where(visible[:, None, None], soft_capped(scores_fn(query), cap), -jnp.inf)
    own_score = soft_capped(jnp.sum(query * current.key, axis=-1, keepdims=True), cap)
    if not platform.on_cpu():  # An accelerator has one kernel for a softmax. A CPU would copy the scores.
        weights = jax.nn.softmax(jnp.concatenate([scores, own_score], axis=-1))
        return mixed_fn(weights[..., :-1]) + weights[..., -1:] * current.value

    highest = jax.lax.stop_gradient(jnp.maximum(scores.max(axis=-1, keepdims=True), own_score))
    weights = jnp.exp(scores - highest)
    own_weight = jnp.exp(own_score - highest)
    return (mixed_fn(weights) + own_weight * current.value) / (weights.sum(axis=-1, keepdims=True) + own_weight)


class LayerView(NamedTuple):
    """What one layer's attention reads from a cache."""

    past: KeyValue
    visible: Bool[Array, "rows capacity"]
    delta: KeyValue | None
    placement: Float[Array, "rows window capacity"] | None

    def attend(
        self, query: Float[Array, "rows heads group head_width"], current: KeyValue, cap: float = 0.0
    ) -> Float[Array, "rows heads group head_width"]:
        """Attends from one new position, its query already scaled, to the past and to itself.

        A `cap` above 0 squeezes the scores to within it, by tanh.
        """

        def scores(query: Array) -> Array:
            result = einsum("bhgd,bhtd->bhgt", query, self.past.key)
            if self.delta is None:
                return result
            return result + self._place("bhgw,bwt->bhgt", einsum("bhgd,bhwd->bhgw", query, self.delta.key))

        def mixed(weights: Array) -> Array:
            result = einsum("bhgt,bhtd->bhgd", weights, self.past.value)
            if self.delta is None:
                return result
            return result + einsum("bhgw,bhwd->bhgd", self._place("bhgt,bwt->bhgw", weights), self.delta.value)

        return attend_to_past(query, current, self.visible, scores, mixed, cap)

    def _place(self, subscripts: str, array: Array) -> Array:
        return array if self.placement is None else einsum(subscripts, array, self.placement)


class Cache(struct.PyTreeNode):
    """Keys and values of the first `length` positions of each row, in buffers of a fixed capacity.

    A cache may carry a `delta` over a window of positions. `views` reads it as if the two were added,
    which spares every update a copy of the whole cache; `merged` really adds them.
    """

    layers: Layers
    length: Int[Array, "rows"]
    delta: Layers | None = None
    delta_start: Int[Array, "rows"] | None = None

    @property
    def capacity(self) -> int:
        return self.layers[0].key.shape[2]

    @property
    def depth(self) -> int:
        return len(self.layers)

    def unstacked(self) -> Self:
        return self

    def in_float32(self) -> Self:
        return self

    def grown(self, capacity: int) -> Self:
        padding = ((0, 0), (0, 0), (0, max(capacity - self.capacity, 0)), (0, 0))
        return self.replace(layers=jax.tree.map(lambda array: jnp.pad(array, padding), self.layers))

    def append(self, entry: Layers) -> Self:
        """Adds one position to every row."""
        # XLA copies a buffer unless its write provably follows its read. Taking the index from the last
        # layer's entry proves it; the rows that this skips have already failed.
        position = jnp.where(jnp.isnan(entry[-1].key[:, 0, :, 0]), self.capacity, self.length[:, None])
        index = self._index(position)
        layers = jax.tree.map(lambda array, new: array.at[index].set(new, mode="drop"), self.layers, entry)
        return self.replace(layers=layers, length=self.length + 1)

    def split(self, layer: int) -> tuple[Self, Self]:
        """Returns the caches of the layers below this one, and of the rest."""
        return self.replace(layers=self.layers[:layer]), self.replace(layers=self.layers[layer:])

    def with_delta(self, delta: Layers, start: Int[Array, "rows"]) -> Self:
        return self.replace(delta=delta, delta_start=start)

    def merged(self) -> Self:
        if self.delta is None:
            return self
        positions = self._delta_positions()

        def add(array: Array, delta: Array) -> Array:
            return array + delta if positions is None else array.at[self._index(positions)].add(delta, mode="drop")

        return self.replace(layers=jax.tree.map(add, self.layers, self.delta), delta=None, delta_start=None)

    def visible(self) -> Bool[Array, "rows capacity"]:
        return arange(self.capacity)[None] < self.length[:, None]

    def views(self) -> list[LayerView]:
        positions = self._delta_positions()
        placement = None if positions is None else jax.nn.one_hot(positions, self.capacity)
        deltas = self.delta or (None,) * len(self.layers)
        visible = self.visible()
        return [LayerView(past, visible, delta, placement) for past, delta in zip(self.layers, deltas, strict=True)]

    def _delta_positions(self) -> Int[Array, "rows window"] | None:
        """Returns where the delta lies, or None if there is none or it is as large as the cache."""
        if self.delta is None or self.delta_start is None:
            return None
        window = self.delta[0].key.shape[2]
        return None if window == self.capacity else self.delta_start[:, None] + arange(window)[None]

    def _index(self, positions: Int[Array, "rows count"]) -> tuple[Array, Array, Array]:
        """Indexes the heads too, since XLA scatters in place only along leading axes."""
        rows, heads = self.layers[0].key.shape[:2]
        return arange(rows)[:, None, None], arange(heads)[None, :, None], positions[:, None]
