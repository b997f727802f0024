"""Resampling by any discriminator."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxctrl.core.numerics import arange
from jaxctrl.maskgan.core.masks import Window, up_to_end

FillFn = Callable[[Window, Key[Array, "rows"]], Int[Array, "rows length"]]
JudgeFn = Callable[[Window], Float[Array, "rows length"]]


def reranked_fill(
    fill_fn: FillFn, judge_fn: JudgeFn, window: Window, keys: Key[Array, "rows"], *, particles: int, end: int | None
) -> Int[Array, "rows length"]:
    """Fills each row `particles` times, and draws one of those by its odds of being real at its last blank."""
    own_keys = jax.vmap(lambda key: jax.random.split(key, particles + 1))(keys)
    copies = jax.tree.map(lambda leaf: leaf.repeat(particles, axis=0), window)
    filled = copies._replace(tokens=fill_fn(copies, own_keys[:, 1:].ravel()))
    is_last = _last(filled.blank & up_to_end(filled.tokens, end))
    log_odds = jnp.sum(judge_fn(filled), axis=1, where=is_last).reshape(-1, particles)
    chosen = jax.vmap(jax.random.categorical)(own_keys[:, 0], log_odds)
    return filled.tokens[particles * arange(len(keys)) + chosen]


def _last(marked: Bool[Array, "rows length"]) -> Bool[Array, "rows length"]:
    return marked & (jax.lax.cumsum(marked.astype(jnp.int32), axis=1, reverse=True) == 1)
