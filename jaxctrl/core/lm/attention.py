"""One layer's attention: within a text, or from one position to a cache."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.cache import KeyValue, LayerView
from jaxctrl.core.lm.linear import to_columns, to_rows
from jaxctrl.core.numerics import arange, einsum, soft_capped

Heads = Float[Array, "rows _heads positions head_width"]


class Attention(NamedTuple):
    """`past` is the layer's view of a cache, or None while a whole text is read. `cap` is a soft one on the scores."""

    layer: Int[Array, ""]
    positions: Int[Array, "rows positions"]
    past: Any
    cap: float = 0.0

    def heads(self, projected: Float[Array, "features columns"], count: int) -> Heads:
        return to_rows(projected, self.positions.shape).reshape(*self.positions.shape, count, -1).swapaxes(1, 2)

    def __call__(self, query: Heads, own: KeyValue, windows: tuple[int, ...]) -> Float[Array, "features columns"]:
        """The query is already scaled, and several of its heads may share a key.

        `windows` has one for each layer, which counts the query's own position. 0 is none.
        """
        rows, _, count, head_width = query.shape
        grouped = query.reshape(rows, own.key.shape[1], -1, head_width)

        def within_reach(distance: Array, nearest: int) -> Array:
            if not any(windows):
                return distance >= nearest
            window = jnp.array(windows)[self.layer]
            return (distance >= nearest) & ((distance < window) | (window == 0))

        if self.past is None:
            earlier = within_reach(arange(count)[:, None] - arange(count)[None], 0)
            earlier = jnp.tile(earlier, (grouped.shape[2] // count, 1))[None, None]
            scores = soft_capped(einsum("bhqd,bhtd->bhqt", grouped, own.key), self.cap)
            mixed = einsum("bhqt,bhtd->bhqd", jax.nn.softmax(jnp.where(earlier, scores, -jnp.inf)), own.value)
        elif isinstance(self.past, LayerView):
            visible = within_reach(self.positions - arange(self.past.visible.shape[1])[None], 1)
            mixed = self.past._replace(visible=visible).attend(grouped, own, self.cap)
        else:
            visible = within_reach(self.positions - arange(self.past.cache.capacity)[None], 1)
            mixed = self.past.attend(grouped, own, visible, self.cap)
        return to_columns(mixed.reshape(query.shape).swapaxes(1, 2).reshape(rows, count, -1))
