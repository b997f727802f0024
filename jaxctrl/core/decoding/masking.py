"""The scores of a row's actions under its constraint, and what the last action stands for.

The actions are the tokens, and then one that writes fixed text: a template's own, or else what closes the text.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.decoding import constraint as constraints
from jaxctrl.core.decoding.automaton import NO_TOKEN, Automaton
from jaxctrl.core.decoding.bans import BANNED, Bans, Match
from jaxctrl.core.decoding.constraint import Constraint, ConstraintState, over_rows
from jaxctrl.core.decoding.intents import Intents
from jaxctrl.core.decoding.sampler import LEAST_LOG_PROB
from jaxctrl.core.decoding.writing.writer import Offers, Writer, WriterState
from jaxctrl.core.numerics import arange


class Masked(NamedTuple):
    """The score of each action, and the part of it that only guesses how the text will go on."""

    scores: Float[Array, "rows actions"]
    look_ahead: Float[Array, "rows actions"] | None


def masked(
    constraint: Constraint,
    state: ConstraintState,
    scores: Float[Array, "rows vocab"],
    *,
    is_end: Bool[Array, "#rows actions"],
    last_token: Int[Array, "rows"],
    left: Int[Array, "rows"],
) -> tuple[ConstraintState, Masked]:
    """Applies a constraint to the tokens' scores, with `left` more tokens to come after this one."""
    look_ahead = constraints.look_ahead(constraint, state, left, is_end)
    is_end = jnp.broadcast_to(is_end[:, :-1], scores.shape)
    if constraint.writer is not None:
        state, own = _by_writer(constraint, state, scores, look_ahead[:, :-1], is_end, left)
        # The writer has the last word on every action, so what the look-ahead rules out it only leaves alone.
        look_ahead = jnp.where(jnp.isfinite(look_ahead), look_ahead, 0.0)
    elif constraint.intents is not None:
        own = _by_intents(constraint, state, scores, look_ahead[:, :-1], is_end, last_token, left)
        look_ahead = look_ahead.at[:, -1].set(0.0)
    else:
        return state, Masked(constraints.with_fixed_action(constraint, state, scores) + look_ahead, look_ahead)
    only_fixed = jnp.where(arange(own.shape[1]) == scores.shape[1], 0.0, -jnp.inf)[None]
    return state, Masked(jnp.where(state.is_forced[:, None], only_fixed, own) + look_ahead, look_ahead)


def unmasked(
    constraint: Constraint,
    state: ConstraintState,
    log_probs: Float[Array, "rows vocab"],
    is_end: Bool[Array, "#rows actions"],
) -> Float[Array, "rows actions"]:
    """Returns each action's log-probability with no constraint. Closing has that of the token which it stands for."""
    token = _closing_token(constraint, state)
    if token is None:
        return constraints.with_fixed_action(constraint, state, log_probs)
    is_meant = jnp.where(token[:, None] == NO_TOKEN, is_end[:, :-1], arange(log_probs.shape[1])[None] == token[:, None])
    closing = jax.nn.logsumexp(log_probs, axis=-1, keepdims=True, where=is_meant)
    return jnp.concatenate([log_probs, closing.clip(min=LEAST_LOG_PROB)], axis=-1)


def resolved(
    constraint: Constraint, state: ConstraintState, action: Int[Array, "rows"]
) -> tuple[ConstraintState, Int[Array, "rows"], Bool[Array, "rows"]]:
    """Turns the action that closes a text into its next token. Also tells where none is left, so that the text ends."""
    token = _closing_token(constraint, state)
    if token is None:
        return state, action, jnp.zeros_like(state.is_closing)
    closes = action == len(constraint.is_boundary)
    has_ended = closes & (token == NO_TOKEN)
    state = state._replace(is_closing=state.is_closing | (closes & ~state.is_forced))
    return state, jnp.where(closes & ~has_ended, token, action), has_ended


def _closing_token(constraint: Constraint, state: ConstraintState) -> Int[Array, "rows"] | None:
    if constraint.writer is not None:
        return over_rows(Writer.planned_token, constraint.writer, state.writing)
    if constraint.intents is not None:
        return over_rows(lambda intents, node: intents.closing[node], constraint.intents, state.place.node)
    return None


def _by_writer(
    constraint: Constraint, state: ConstraintState, scores: Array, look_ahead: Array, is_end: Array, left: Array
) -> tuple[ConstraintState, Float[Array, "rows actions"]]:
    kinds = constraint.kinds
    assert constraint.writer is not None

    def offer(writer: Writer, own: WriterState, scores: Array, look_ahead: Array, left: Array) -> tuple:
        return writer.offer(kinds, own, scores, look_ahead, left)

    def score(writer: Writer, own: WriterState, log_probs: Array, is_end: Array, may_end: Array, left: Array) -> tuple:
        return writer.scores(kinds, own, log_probs, is_end, is_acceptable=may_end, left=left)

    writing, log_probs = over_rows(offer, constraint.writer, state.writing, scores, look_ahead, left)
    if constraint.bans is not None:
        writing = writing._replace(offers=over_rows(_without_bans, constraint.bans, state.match, writing.offers))
    writing, scores, closing = over_rows(
        score, constraint.writer, writing, log_probs, is_end, state.is_acceptable, left
    )
    return state._replace(writing=writing), jnp.concatenate([scores, closing[:, None]], axis=-1)


def _without_bans(bans: Bans, match: Match, offers: Offers) -> Offers:
    """Drops each offer whose token and finishers would leave a banned entry. A tally knows of those in the pieces."""

    def read(match: Match, token: Array) -> tuple[Match, Array]:
        after = jax.tree.map(functools.partial(jnp.where, token == NO_TOKEN), match, bans.after(match, token))
        return after, jnp.any(after.states >= BANNED)

    def is_clear(token: Array, finishers: Array) -> Array:
        end, is_banned = jax.lax.scan(read, match, jnp.append(token, finishers))
        return ~is_banned.any() & ~end.is_pending

    clear = jax.vmap(is_clear)(offers.tokens, offers.found.plan.finishers)
    found = offers.found
    return offers._replace(found=found._replace(is_valid=found.is_valid & clear, is_too_long=found.is_too_long & clear))


def _by_intents(
    constraint: Constraint,
    state: ConstraintState,
    scores: Array,
    look_ahead: Array,
    is_end: Array,
    last_token: Array,
    left: Array,
) -> Float[Array, "rows actions"]:
    kinds = constraint.kinds
    assert constraint.intents is not None

    def of_row(intents: Intents, scores: Array, is_allowed: Array, is_end: Array, about: dict[str, Array]) -> Array:
        scores = intents.with_fair_null(kinds, about["node"], scores, is_allowed)
        moving_on = intents.moving_on(about["node"], scores, is_allowed, is_end)
        scores, closing = intents.with_an_ending(kinds, scores, is_end, **about)
        return jnp.append(scores, jnp.maximum(closing, moving_on))

    about = {
        "node": state.place.node,
        "last_token": last_token,
        "is_acceptable": state.is_acceptable,
        "spare_tokens": left + 1 - over_rows(Automaton.cost, constraint.automata, state.place),
    }
    return over_rows(of_row, constraint.intents, scores, jnp.isfinite(look_ahead), is_end, about)
