"""PPLM's updates for one token: by `perturb` for any cache, and in place for a stacked one."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxctrl.core import platform
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache
from jaxctrl.core.lm.stacked_cache import Factors, StackedCache, Taps
from jaxctrl.core.methods.perturbation import TINY, Perturbation, observed_perturb, rates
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


class _Descent(NamedTuple):
    """What one update hands to the next."""

    cache: StackedCache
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
        (delta, losses, norms), _, _ = self.observed(step_fn, lambda hidden: (loss_fn(hidden), None), cache)
        cache = cache.with_delta(delta, self.start).merged()
        return Updated(cache, *step_fn(cache), losses, norms)

    def observed(
        self, step_fn: StepFn, loss_fn: Callable[[Array], tuple[Array, PyTree]], cache: Cache
    ) -> tuple[Perturbation, Float[Array, "rows updates layers"], PyTree]:
        """Finds ΔH by `observed_perturb`."""
        return observed_perturb(
            lambda delta: loss_fn(step_fn(cache.with_delta(delta, self.start))[0]),
            jax.tree.map(lambda array: array[:, :, : self.decay.shape[1]], cache.layers),
            iterations=self.iterations,
            step_size=self.step_size,
            norm_exponent=self.norm_exponent,
            mask=self.decay[:, None, :, None],
            largest_norms=self.largest_norms,
        )

    def in_place(
        self, step_fn: StepFn, loss_fn: LossFn, cache: StackedCache, is_due: Bool[Array, ""] | None
    ) -> Updated:
        """Does the same without holding ΔH: each gradient is a few outer products, which go into the cache.

        Args:
            step_fn: As for `by_delta`.
            loss_fn: Likewise.
            cache: Likewise.
            is_due: Whether any row's step size is above 0, if that can end. A CPU then skips the updates.
        """
        rows = len(cache.length)
        first = _Descent(
            cache,
            losses=jnp.zeros((rows, self.iterations), jnp.float32),
            norms=jnp.zeros((rows, cache.depth), jnp.float32) if self.largest_norms is None else self.largest_norms,
        )
        if platform.on_cpu():
            return self._in_one_loop(step_fn, loss_fn, first, is_due)

        def update(index: Array, so_far: _Descent) -> _Descent:
            hidden, pull_back, _ = _tapped(step_fn, so_far.cache)
            change, losses, norms = self._descent(loss_fn, hidden, pull_back, so_far, index)
            return _Descent(self._changed(so_far.cache, change, so_far.cache.length), losses, norms)

        cache, losses, norms = jax.lax.fori_loop(0, self.iterations, update, first)
        return Updated(cache, *step_fn(cache), losses, norms)

    def _in_one_loop(
        self, step_fn: StepFn, loss_fn: LossFn, first: _Descent, is_due: Bool[Array, ""] | None
    ) -> Updated:
        """Makes the last run one more turn of the updates' loop, so that it needs no compiling.

        That takes a branch, for which an accelerator would wait on the host.
        """
        updates = self.iterations if is_due is None else jnp.where(is_due, self.iterations, 0)

        def turn(index: Array, carry: tuple[_Descent, Array, PyTree]) -> tuple[_Descent, Array, PyTree]:
            so_far = carry[0]
            cache = so_far.cache
            hidden, pull_back, entry = _tapped(step_fn, cache)

            def rest() -> tuple[Taps, Array, Array]:
                keys, _ = cache.no_taps()
                nothing = keys._replace(positions=keys.positions[..., : self.decay.shape[1]])
                return (nothing, nothing), so_far.losses, so_far.norms

            is_update = index < updates
            descent = functools.partial(self._descent, loss_fn, hidden, pull_back, so_far, index)
            change, losses, norms = jax.lax.cond(is_update, descent, rest)
            cache = self._changed(cache, change, jnp.where(is_update, cache.length, 0))
            return _Descent(cache, losses, norms), hidden, entry

        no_hidden = jnp.zeros((len(first.losses), first.cache.width), jnp.float32)
        last, hidden, entry = jax.lax.fori_loop(0, updates + 1, turn, (first, no_hidden, first.cache.no_entry()))
        losses = last.losses
        if is_due is not None:
            losses = jax.lax.cond(is_due, lambda: last.losses, lambda: last.losses + loss_fn(hidden)[:, None])
        return Updated(last.cache, hidden, entry, losses, last.norms)

    def _descent(
        self, loss_fn: LossFn, hidden: Float[Array, "rows width"], pull_back: Callable, so_far: _Descent, index: Array
    ) -> tuple[Taps, Float[Array, "rows updates"], Float[Array, "rows layers"]]:
        """Returns one update's change to the cache, the losses with its own among them, and its norms."""
        loss, pull_loss = jax.vjp(loss_fn, hidden)
        (slopes,) = pull_back(*pull_loss(jnp.ones_like(loss)))
        gradient = list(map(self._windowed, slopes))
        norms = jnp.sqrt(jnp.maximum(sum(map(_squared_norms, gradient)), 0)) + TINY
        if self.largest_norms is not None:
            norms = jnp.maximum(norms, so_far.norms)
        rate = rates(norms, self.step_size, self.norm_exponent).T[:, :, None, None, None]
        of_keys, of_values = (factors._replace(positions=-rate * factors.positions) for factors in gradient)
        losses = jnp.where(arange(self.iterations)[None] == index, loss[:, None], so_far.losses)
        return (of_keys, of_values), losses, norms

    def _changed(self, cache: StackedCache, change: Taps, reach: Int[Array, "rows"]) -> StackedCache:
        is_whole = self.decay.shape[1] == cache.capacity
        return cache.plus_whole(change, reach) if is_whole else cache.plus(change, self.start)

    def _windowed(self, factors: Factors) -> Factors:
        window = (self.start[:, None] + arange(self.decay.shape[1])[None])[None, :, None, None]
        is_whole = window.shape[-1] == factors.positions.shape[-1]
        inside = factors.positions if is_whole else jnp.take_along_axis(factors.positions, window, axis=-1, mode="clip")
        return factors._replace(positions=inside * self.decay[None, :, None, None])


def _tapped(step_fn: StepFn, cache: StackedCache) -> tuple[Float[Array, "rows width"], Callable, PyTree]:
    """Runs the token. Returns its hidden state, the pull-back from that to the cache's taps, and its entry."""
    return jax.vjp(lambda taps: step_fn(cache.replace(taps=taps)), cache.no_taps(), has_aux=True)


def _squared_norms(factors: Factors) -> Float[Array, "rows layers"]:
    """Returns those of a sum of outer products, from the inner products of their factors."""
    if factors.positions.shape[3] == 1:
        positions, features = (jnp.square(part).sum(axis=-1, keepdims=True) for part in factors)
    else:
        positions, features = (einsum("lbhgx,lbhjx->lbhgj", part, part) for part in factors)
    return (positions * features).sum(axis=(2, 3, 4)).T
