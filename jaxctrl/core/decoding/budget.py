"""Holds the cost of a text under a limit, whatever steers it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.decoding.divergence import Spent, kl_of, log_ratios_of
from jaxctrl.core.decoding.particles import choice_change

_HALVINGS = 8
_LOG_LEAST_SHARE = -10.0
"""They find a share to within 4%. What that leaves unspent goes to the later tokens."""

_LEAST_LOG_RATIO = -30.0
"""So that a method's cut of candidates can be taken in part."""

_ROUNDING = 2e-4


class Budget(NamedTuple):
    """A limit on each row's cost.

    Attributes:
        nats: For the method and the choice among particles together.
        for_choice: The part of that which the method must leave.
        is_chosen: The row competes with others, so its log-ratio is held to the limit too.
    """

    nats: Float[ArrayLike, "#rows"]
    for_choice: Float[ArrayLike, "#rows"]
    is_chosen: Bool[ArrayLike, "#rows"]

    @property
    def usable(self) -> Float[Array, "#rows"]:
        """The nats, less a margin for rounding."""
        return jnp.ravel(self.nats) * (1 - _ROUNDING) - _ROUNDING


def affordable_log_probs(
    budget: Budget,
    spent: Spent,
    log_probs: Float[Array, "rows vocab"],
    unsteered: Float[Array, "rows vocab"],
    clock: Int[Array, "rows"],
    tokens_left: Int[Array, "rows"],
) -> tuple[Float[Array, "rows vocab"], Spent]:
    """Mixes the method's and the unsteered distribution, with as much of the first as is affordable.

    A token's part of what is left is in proportion to what the method wants for it, against its mean so far for each
    token to come. So nats go where the method pushes, and last to the end.
    """
    log_ratios = log_ratios_of(log_probs, unsteered)
    wanted = kl_of(log_ratios, unsteered).clip(min=0)
    spent = spent._replace(wanted=spent.wanted + wanted)
    for_method = budget.usable - jnp.maximum(spent.choice, budget.for_choice)
    still_wanted = wanted + tokens_left.clip(min=0).astype(jnp.float32) * spent.wanted / (clock + 1).astype(jnp.float32)
    allowance = (for_method - spent.kl) * jnp.where(still_wanted > 0, wanted / still_wanted, 1.0)
    floored = log_ratios.clip(min=_LEAST_LOG_RATIO)

    def is_affordable(share: Float[Array, "rows"]) -> Bool[Array, "rows"]:
        weights = jnp.exp(unsteered + share[:, None] * floored)
        total = weights.sum(axis=-1)
        return share * (weights * floored).sum(axis=-1) / total - jnp.log(total) < allowance

    share = _largest_share(is_affordable, wanted < allowance)[:, None]
    mixed = jax.nn.log_softmax(unsteered + share * floored)
    log_probs = jnp.where(share == 1, log_probs, jnp.where(share > 0, mixed, unsteered))
    room = jnp.where(budget.is_chosen, for_method - spent.log_ratio, jnp.inf)
    capped = functools.partial(_capped, log_probs, unsteered, room)
    return platform.with_shortcut(jnp.any(budget.is_chosen), capped, lambda: log_probs), spent


def affordable_gains(
    budget: Budget | None,
    spent: Spent | None,
    count: int,
    log_weights: Float[Array, "rows"],
    gains: Float[Array, "rows"],
) -> tuple[Float[Array, "rows"], Spent | None]:
    """Returns as much of the gains as a sample's `count` particles can take, whichever is chosen."""
    gains = jnp.where(jnp.isfinite(gains), gains, 0.0)  # Such a row fails.
    if spent is None:
        return gains, None
    if budget is not None:
        room = budget.usable - jnp.maximum(spent.kl, spent.log_ratio) - spent.choice

        def is_affordable(share: Float[Array, "samples"]) -> Bool[Array, "samples"]:
            change = choice_change(count, log_weights, share.repeat(count) * gains)
            return ((change <= room) | (log_weights == -jnp.inf)).reshape(-1, count).all(axis=-1)

        whole = jnp.ones(len(gains) // count, jnp.float32)
        gains = gains * _largest_share(is_affordable, is_affordable(whole)).repeat(count)
    return gains, spent._replace(choice=spent.choice + choice_change(count, log_weights, gains))


def _largest_share(
    is_affordable: Callable[[Float[Array, "count"]], Bool[Array, "count"]], affords_all: Bool[Array, "count"]
) -> Float[Array, "count"]:
    """Finds a share from 0 to 1, by bisecting its log. It is 0, or one that was found to be affordable."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        fits = is_affordable(jnp.exp(middle))
        return jnp.where(fits, middle, bounds[0]), jnp.where(fits, bounds[1], middle)

    zeros = jnp.zeros(len(affords_all), jnp.float32)
    halvings = platform.turns(jnp.where(affords_all.all(), 0, _HALVINGS), _HALVINGS)
    low, _ = jax.lax.fori_loop(0, halvings, halve, (zeros + _LOG_LEAST_SHARE, zeros))
    return jnp.where(affords_all, 1.0, jnp.where(low > _LOG_LEAST_SHARE, jnp.exp(low), 0.0))


def _capped(
    log_probs: Float[Array, "rows vocab"], unsteered: Float[Array, "rows vocab"], room: Float[Array, "rows"]
) -> Float[Array, "rows vocab"]:
    """Keeps each log-ratio within `room`. What is cut off is spread as the model would, which lowers the KL."""
    log_ratios = log_ratios_of(log_probs, unsteered)
    room = room[:, None]
    kept = jnp.minimum(log_ratios, room + jnp.log(-jnp.expm1(-room)))
    cut_off = (1 - jnp.exp(unsteered + kept).sum(axis=-1, keepdims=True)).clip(min=0)
    capped = jnp.where(room > 0, unsteered + jnp.logaddexp(kept, jnp.log(cut_off)), unsteered)
    return jnp.where(log_ratios.max(axis=-1, keepdims=True) > room, capped, log_probs)
