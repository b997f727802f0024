"""PPLM's updates for one token: by `perturb` for any cache, and in place for a stacked one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache
from jaxctrl.core.lm.stacked_cache import Factors, StackedCache
from jaxctrl.core.methods.perturbation import TINY, perturb, rates
from jaxctrl.core.numerics import arange, einsum

StepFn = Callable[[AnyCache], tuple[Float[Array, "rows width"], PyTree]]
"""Runs the latest token on a cache, giving its hidden state and what the cache would append."""

LossFn = Callable[[Float[Array, "rows width"]], Float[Array, "rows"]]


class Updated(NamedTuple):
    """The cache; the token's run on it; the loss before each update; and the norms that the last was divided by."""

    cache: AnyCache
    hidden: Float[Array, "rows width"]
    entry: PyTree
    losses: Float[Array, "rows updates"]
    norms: Float[Array, "rows layers"]


class Update(NamedTuple):
    """The arguments of `perturb`; and where each row's window starts, and the decay over it."""

    iterations: int
    step_size: Float[ArrayLike, "#rows"]
    norm_exponent: Float[ArrayLike, "#rows"]
    largest_norms: Float[Array, "rows layers"] | None
    start: Int[Array, "rows"]
    decay: Float[Array, "rows window"]

    def by_delta(self, step_fn: StepFn, loss_fn: LossFn, cache: Cache) -> Updated:
        """Finds ΔH as the paper does, adds it to the cache, and takes a step from there."""
        delta, losses, norms = perturb(
            lambda delta: loss_fn(step_fn(cache.with_delta(delta, self.start))[0]),
            jax.tree.map(lambda array: array[:, :, : self.decay.shape[1]], cache.layers),
            iterations=self.iterations,
            step_size=self.step_size,
            norm_exponent=self.norm_exponent,
            mask=self.decay[:, None, :, None],
            largest_norms=self.largest_norms,
        )
        cache = cache.with_delta(delta, self.start).merged()
        return Updated(cache, *step_fn(cache), losses, norms)

    def in_place(self, step_fn: StepFn, loss_fn: LossFn, cache: StackedCache, updates: ArrayLike) -> Updated:
        """Does the same without holding ΔH: each gradient is a few outer products, which go into the cache.

        Only the first `updates` are made. The last run is one more turn of their loop, so that it needs no compiling.
        """
        rows = len(cache.length)
        is_whole = self.decay.shape[1] == cache.capacity

        def turn(index: Array, so_far: Updated) -> Updated:
            cache = so_far.cache
            is_update = index < updates
            hidden, pull_back, entry = jax.vjp(
                lambda taps: step_fn(cache.replace(taps=taps)), cache.no_taps(), has_aux=True
            )

            def descent() -> tuple[PyTree, Array, Array]:
                loss, pull_loss = jax.vjp(loss_fn, hidden)
                (slopes,) = pull_back(*pull_loss(jnp.ones_like(loss)))
                gradient = list(map(self._windowed, slopes))
                norms = jnp.sqrt(jnp.maximum(sum(map(_squared_norms, gradient)), 0)) + TINY
                norms = norms if self.largest_norms is None else jnp.maximum(norms, so_far.norms)
                rate = rates(norms, self.step_size, self.norm_exponent).T[:, :, None, None, None]
                change = tuple(factors._replace(positions=-rate * factors.positions) for factors in gradient)
                return (
                    change,
                    jnp.where(arange(self.iterations)[None] == index, loss[:, None], so_far.losses),
                    norms,
                )

            def rest() -> tuple[PyTree, Array, Array]:
                size = self.decay.shape[1]
                return tuple(each._replace(positions=each.positions[..., :size]) for each in cache.no_taps()), *so_far[
                    -2:
                ]

            change, losses, norms = jax.lax.cond(is_update, descent, rest)
            reach = jnp.where(is_update, cache.length, 0)
            cache = cache.plus_whole(change, reach) if is_whole else cache.plus(change, self.start)
            return Updated(cache, hidden, entry, losses, norms)

        norms = jnp.zeros((rows, cache.depth), jnp.float32) if self.largest_norms is None else self.largest_norms
        first = Updated(
            cache,
            jnp.zeros((rows, cache.width), jnp.float32),
            cache.no_entry(),
            jnp.zeros((rows, self.iterations), jnp.float32),
            norms,
        )
        return jax.lax.fori_loop(0, updates + 1, turn, first)

    def _windowed(self, factors: Factors) -> Factors:
        window = (self.start[:, None] + arange(self.decay.shape[1])[None])[None, :, None, None]
        is_whole = window.shape[-1] == factors.positions.shape[-1]
        inside = factors.positions if is_whole else jnp.take_along_axis(factors.positions, window, axis=-1, mode="clip")
        return factors._replace(positions=inside * self.decay[None, :, None, None])


def _squared_norms(factors: Factors) -> Float[Array, "rows layers"]:
    """Returns those of a sum of outer products, from the inner products of their factors."""
    if factors.positions.shape[3] == 1:
        positions, features = (jnp.square(part).sum(axis=-1, keepdims=True) for part in factors)
    else:
        positions, features = (einsum("lbhgx,lbhjx->lbhgj", part, part) for part in factors)
    return (positions * features).sum(axis=(2, 3, 4)).T
