"""Sequential Monte Carlo (Lew et al. 2023; Loula et al. 2025): which of a sample's rows go on."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from jaxctrl.core import platform
from jaxctrl.core.decoding.sampler import choose
from jaxctrl.core.numerics import arange, argmax, largest

_RESAMPLING = 2**31 - 1
_CHOOSING = 2**31 - 2
"""Folded into a key, where a draw folds in the token's index."""


class ParticleState(NamedTuple):
    """The log-weight of each row, and the look-ahead log-probability and the score that are already in it.

    `favour` is the log of how much more often resampling has kept the row's ancestors than equal weights would have.
    """

    log_weights: Float[Array, "rows"]
    look_ahead: Float[Array, "rows"]
    score: Float[Array, "rows"]
    favour: Float[Array, "rows"]

    @classmethod
    def first(cls, rows: int) -> Self:
        """Returns the state before any token."""
        return cls(*jnp.zeros((4, rows), jnp.float32))

    def choice_nats(self, count: int) -> Float[Array, "rows"]:
        """Returns a bound, in the mean over chosen rows, on their KL from a lone row.

        With no mask or cut, it is log φ - log Ẑ.
        """
        return self.favour + jnp.log(count) + jax.nn.log_softmax(self.log_weights.reshape(-1, count)).ravel()


def choice_change(count: int, log_weights: Float[Array, "rows"], gains: Float[Array, "rows"]) -> Float[Array, "rows"]:
    """Returns what the log of each row's share of its sample's weight gains, once `gains` are added."""
    shares = jax.nn.log_softmax(log_weights.reshape(-1, count))
    gains = gains.reshape(-1, count)
    gains -= gains.max(axis=-1, keepdims=True)  # Large scores would round the shares away.
    return (gains - jax.nn.logsumexp(shares + gains, axis=-1, keepdims=True)).ravel()


def select(
    count: int,
    keys: Key[Array, "rows"],
    *,
    log_weights: Float[Array, "rows"],
    gains: Float[Array, "rows candidates"],
    cohorts: Int[Array, "rows"],
    is_running: Bool[Array, "rows"],
    is_first: Bool[Array, "rows"],
    is_beam: Bool[Array, "rows"],
) -> tuple[Int[Array, "rows"], Int[Array, "rows"], Float[Array, "rows"], Float[Array, "rows"]]:
    """Returns each row's parent, its choice among the parent's candidates, its log-weight, and the favour it gained.

    `gains` is what each candidate would add to its row's log-weight. A sample has `count` rows, and each competes
    only with those of its cohort.
    """
    cohorts = cohorts.reshape(-1, count)
    rows = arange(len(keys))
    first_rows = rows // count * count
    before = (log_weights + jax.nn.logsumexp(gains, axis=-1)).reshape(-1, count)
    sample_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _RESAMPLING)[::count]
    parents, weights = jax.vmap(resampled)(sample_keys, before, cohorts, is_running.reshape(-1, count).any(axis=-1))
    parents = first_rows + parents.ravel()
    favour = jax.nn.log_softmax(before).ravel()[parents] - jax.nn.log_softmax(weights).ravel()
    sampled = parents, choose(keys, gains[parents], 1.0), weights.ravel(), jnp.nan_to_num(favour)

    def with_beams() -> PyTree:
        totals = jnp.where(is_first & (first_rows != rows), -jnp.inf, log_weights)[:, None] + gains
        parents, choices, weights = jax.vmap(likeliest)(totals.reshape(-1, count, totals.shape[1]), cohorts)
        beams = first_rows + parents.ravel(), choices.ravel(), weights.ravel(), jnp.zeros(len(rows), jnp.float32)
        return tuple(jnp.where(is_beam, *pair) for pair in zip(beams, sampled, strict=True))

    return platform.with_shortcut(largest(is_beam), with_beams, lambda: sampled)


def leaders(
    count: int, keys: Key[Array, "rows"], log_weights: Float[Array, "rows"], temperature: Float[ArrayLike, "#rows"]
) -> Int[Array, "samples"]:
    """Draws one row of each sample by its weight; of a beam, it takes the best."""
    sample_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _CHOOSING)[::count]
    choices = choose(sample_keys, log_weights.reshape(-1, count), jnp.ravel(temperature)[::count])
    return arange(len(choices)) * count + choices


def resampled(
    key: Key[Array, ""], log_weights: Float[Array, "particles"], cohorts: Int[Array, "particles"], may: Bool[Array, ""]
) -> tuple[Int[Array, "particles"], Float[Array, "particles"]]:
    """Returns each particle's parent and weight. A cohort resamples once its effective size is under half.

    It keeps its number of particles and its share of the weight.
    """
    count = len(log_weights)
    is_peer = cohorts[:, None] == cohorts[None]
    sizes, ranks = (each.sum(axis=-1, dtype=jnp.float32) for each in (is_peer, jnp.tril(is_peer, -1)))
    of_peers = jnp.where(is_peer, log_weights[None], -jnp.inf)
    weights = jax.nn.softmax(of_peers)
    is_due = may & (1 / jnp.square(weights).sum(axis=-1) < sizes / 2)
    points = (jax.random.uniform(key, dtype=jnp.float32) + ranks) / sizes
    last = count - 1 - argmax(weights[:, ::-1] > 0)
    drawn = jnp.minimum(jnp.sum(weights.cumsum(axis=-1) <= points[:, None], axis=-1, dtype=jnp.int32), last)
    means = jax.nn.logsumexp(of_peers, axis=-1) - jnp.log(sizes)
    parents = jnp.where(is_due, drawn, arange(count))
    log_weights = jnp.where(is_due, means, log_weights)
    order = in_place(parents)
    return parents[order], log_weights[order] - jnp.where(is_due.any(), log_weights.max(), 0.0)


def likeliest(
    totals: Float[Array, "particles candidates"], cohorts: Int[Array, "particles"]
) -> tuple[Int[Array, "particles"], Int[Array, "particles"], Float[Array, "particles"]]:
    """Takes a step of beam search, and returns the parent, the candidate and the total of each of the best."""
    width = min(totals.shape)
    best, candidates = (each.ravel() for each in jax.lax.top_k(totals, width))
    ranked = jax.lax.sort((jnp.repeat(cohorts, width), -best, arange(len(best))), num_keys=2)[-1]
    before = jnp.sum(cohorts[None] < cohorts[:, None], axis=-1, dtype=jnp.int32)
    ranks = jnp.tril(cohorts[None] == cohorts[:, None], -1).sum(axis=-1, dtype=jnp.int32)
    chosen = ranked[before * width + ranks]
    chosen = chosen[in_place(chosen // width)]
    return chosen // width, candidates[chosen], best[chosen]


def in_place(parents: Int[Array, "particles"]) -> Int[Array, "particles"]:
    """Orders the children so that every parent's row goes to one of its own."""
    same = parents[:, None] == parents[None]
    is_first = ~jnp.tril(same, -1).any(axis=-1)
    childless_first = jnp.argsort(jnp.zeros(len(parents), bool).at[parents].set(True), stable=True).astype(jnp.int32)
    return jnp.argsort(jnp.where(is_first, parents, childless_first[jnp.cumsum(~is_first) - 1])).astype(jnp.int32)


def inherited(state: PyTree, parents: Int[Array, "rows"]) -> PyTree:
    """Gives each row its parent's state. A row that is a parent must be its own, so only the others are copied."""
    is_replaced = parents != arange(len(parents))
    if not platform.on_cpu():
        return jax.lax.cond(
            largest(is_replaced), lambda: jax.tree.map(lambda leaf: leaf[parents], state), lambda: state
        )
    replaced = jnp.argsort(~is_replaced, stable=True)

    def copy(index: Array, state: PyTree) -> PyTree:
        row = replaced[index]
        # Without the barrier, XLA reads and writes in one kernel, and for that copies the whole cache.
        parent = jax.lax.optimization_barrier(jax.tree.map(lambda leaf: leaf[parents[row]], state))
        return jax.tree.map(lambda leaf, new: jax.lax.dynamic_update_index_in_dim(leaf, new, row, 0), state, parent)

    return jax.lax.fori_loop(0, largest(is_replaced.sum()), copy, state)
