"""Sequential Monte Carlo (Lew et al. 2023; Loula et al. 2025): which of a sample's rows go on."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxctrl.core import platform


def resampled(
    key: Key[Array, ""], log_weights: Float[Array, "particles"], may: Bool[Array, ""]
) -> tuple[Int[Array, "particles"], Float[Array, "particles"]]:
    """Each particle's parent and weight. It resamples systematically, once the effective size is under half."""
    count, weights = len(log_weights), jax.nn.softmax(log_weights)
    is_due = may & (1 / jnp.square(weights).sum() < count / 2)
    points = (jax.random.uniform(key) + jnp.arange(count)) / count
    last = count - 1 - jnp.argmax(weights[::-1] > 0)
    drawn = jnp.sum(weights.cumsum()[None] <= points[:, None], axis=-1).clip(max=last)
    return jnp.where(is_due, drawn[in_place(drawn)], jnp.arange(count)), jnp.where(is_due, 0.0, log_weights)


def likeliest(
    totals: Float[Array, "particles candidates"],
) -> tuple[Int[Array, "particles"], Int[Array, "particles"], Float[Array, "particles"]]:
    """A step of beam search: the parent, the candidate and the total of each of the best."""
    best, index = jax.lax.top_k(totals.ravel(), len(totals))
    parents, candidates = jnp.divmod(index, totals.shape[1])
    order = in_place(parents)
    return parents[order], candidates[order], best[order]


def in_place(parents: Int[Array, "particles"]) -> Int[Array, "particles"]:
    """An order of the children in which every parent's row goes to one of its own."""
    same = parents[:, None] == parents[None]
    is_first = ~jnp.tril(same, -1).any(axis=-1)
    childless_first = jnp.argsort(jnp.zeros(len(parents), bool).at[parents].set(True), stable=True)
    return jnp.argsort(jnp.where(is_first, parents, childless_first[jnp.cumsum(~is_first) - 1]))


def inherited(state: Any, parents: Int[Array, "rows"]) -> Any:
    """Gives each row its parent's state. A row that is a parent must be its own, so only the others are copied."""
    is_replaced = parents != jnp.arange(len(parents))
    if not platform.on_cpu():
        return jax.lax.cond(is_replaced.any(), lambda: jax.tree.map(lambda leaf: leaf[parents], state), lambda: state)
    replaced = jnp.argsort(~is_replaced, stable=True)

    def copy(index: Array, state: Any) -> Any:
        row = replaced[index]
        # Without the barrier, XLA reads and writes in one kernel, and for that copies the whole cache.
        parent = jax.lax.optimization_barrier(jax.tree.map(lambda leaf: leaf[parents[row]], state))
        return jax.tree.map(lambda leaf, new: jax.lax.dynamic_update_index_in_dim(leaf, new, row, 0), state, parent)

    return jax.lax.fori_loop(0, is_replaced.sum(), copy, state)
