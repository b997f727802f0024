"""What a text must and must not hold, as a mask and a look-ahead for every next token."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.decoding.automaton import ANY_BOUNDARY, DEAD, LOG_DODGE, NO_TOKEN, START, Automaton, Place
from jaxctrl.core.decoding.bans import AT_BOUNDARY, BANNED, Bans, Match, is_pending

_NOWHERE = -1


class Standing(NamedTuple):
    """Where each text stands. `kept` is the most tokens at which it was acceptable for good, or -1."""

    place: Place
    match: Match
    is_acceptable: Bool[Array, "rows"]
    is_over: Bool[Array, "rows"]
    kept: Int[Array, "rows"]


class Constraint(struct.PyTreeNode):
    """Required and banned entries, endings or a template, as arrays. `jaxctrl.make_constraint` makes one.

    Every array of `automata`, and of `bans`, has a first axis that divides the rows into equal runs.
    """

    automata: Automaton
    bans: Bans | None
    is_boundary: Bool[Array, "vocab"]


def first_standing(constraint: Constraint, rows: int) -> Standing:
    place = Place(jnp.full(rows, START), jnp.zeros(rows, jnp.uint32))
    match = Match(jnp.full(rows, AT_BOUNDARY), jnp.zeros(rows, jnp.int32))
    return _standing(constraint, place, match, jnp.full(rows, _NOWHERE), jnp.zeros(rows, jnp.int32))


def fixed_tokens(constraint: Constraint, standing: Standing) -> Int[Array, "rows"]:
    """What the last action writes in each row."""
    return _over_rows(lambda automaton, node: automaton.fixed[node], constraint.automata, standing.place.node)


def with_fixed(
    constraint: Constraint, standing: Standing, log_probs: Float[Array, "rows vocab"]
) -> Float[Array, "rows actions"]:
    """Adds the last action. A blank that ends its template is closed by any token that ends a word."""
    fixed = fixed_tokens(constraint, standing)[:, None]
    last = jax.lax.cond(
        jnp.any(fixed == ANY_BOUNDARY),
        lambda: jax.nn.logsumexp(log_probs, axis=-1, keepdims=True, where=constraint.is_boundary[None]),
        lambda: jnp.zeros_like(log_probs[:, :1]),
    )
    last = jnp.where(fixed >= 0, jnp.take_along_axis(log_probs, fixed.clip(min=0), axis=-1), last)
    return jnp.concatenate([log_probs, jnp.where(fixed == NO_TOKEN, -jnp.inf, last)], axis=-1)


def promises_of(
    constraint: Constraint, standing: Standing, left: Int[Array, "rows"], is_end: Bool[Array, "#rows actions"]
) -> Float[Array, "rows actions"]:
    """The log of the chance of success after each action, with `left` more to come. It is -inf where none is."""
    clear, dodging = _over_rows(_by_class, constraint.automata, standing, left)
    if constraint.bans is None:
        promises = _by_action(constraint, clear)
    else:
        states = _over_rows(Bans.states, constraint.bans, standing.match)
        closing = jnp.where(is_pending(standing.match.state), BANNED, AT_BOUNDARY)
        states = jnp.concatenate([states, closing[:, None]], axis=-1)
        promises = jnp.where(is_pending(states), _by_action(constraint, dodging), _by_action(constraint, clear))
        promises = jnp.where(states >= BANNED, -jnp.inf, promises)
    may_end = standing.is_acceptable | _over_rows(_is_safe, constraint.automata, standing)
    return jnp.where(is_end, jnp.where(may_end, 0.0, -jnp.inf)[:, None], promises)


def standing_after(
    constraint: Constraint, standing: Standing, action: Int[Array, "rows"], written: Int[Array, "rows"]
) -> Standing:
    """`written` counts the tokens with this one."""

    def moved(automaton: Automaton, place: Place, action: Array) -> Place:
        return automaton.after(place, automaton.classes[action])

    def matched(bans: Bans, match: Match, action: Array) -> Match:
        following, is_fixed = bans.after(match, action), action == len(constraint.is_boundary)
        return Match(jnp.where(is_fixed, AT_BOUNDARY, following.state), jnp.where(is_fixed, 0, following.partial))

    match = standing.match if constraint.bans is None else _over_rows(matched, constraint.bans, standing.match, action)
    return _standing(
        constraint, _over_rows(moved, constraint.automata, standing.place, action), match, standing.kept, written
    )


def _standing(constraint: Constraint, place: Place, match: Match, kept: Array, written: Array) -> Standing:
    def facts(automaton: Automaton, place: Place) -> tuple[Array, Array, Array]:
        return automaton.cost(place) == 0, automaton.is_final[place.node], automaton.is_lasting[place.node]

    is_acceptable, is_final, is_lasting = _over_rows(facts, constraint.automata, place)
    is_acceptable &= ~is_pending(match.state)
    return Standing(place, match, is_acceptable, is_final, jnp.where(is_acceptable & is_lasting, written, kept))


def _by_action(constraint: Constraint, values: Float[Array, "rows classes"]) -> Float[Array, "rows actions"]:
    return _over_rows(lambda automaton, own: own[automaton.classes], constraint.automata, values)


def _is_safe(automaton: Automaton, standing: Any) -> Bool[Array, ""]:
    return automaton.cuts_back & (standing.kept != _NOWHERE)


def _by_class(automaton: Automaton, standing: Any, left: Array) -> tuple[Array, Array]:
    """One row's promise for each class; and that where the token spells a banned word, which the next must lengthen."""
    is_safe = _is_safe(automaton, standing)

    def promise(place: Place, left: Array) -> Array:
        spare, is_final = left - automaton.cost(place), automaton.is_final[place.node]
        is_free = is_safe | (is_final & (standing.kept != _NOWHERE))
        guess = jnp.where(is_free, LOG_DODGE * automaton.is_wary[place.node], automaton.promise(place, spare))
        guess = jnp.where(is_final | (left == 0), 0.0, guess)
        return jnp.where((place.node != DEAD) & (is_free | (spare >= 0)), guess, -jnp.inf)

    places = automaton.after(standing.place, jnp.arange(automaton.following.shape[1]))
    return promise(places, left), promise(automaton.after(places, automaton.escape), left - 1) + LOG_DODGE


def _over_rows(function: Callable[..., Any], tables: Any, *rows: Any) -> Any:
    """Maps a function of one table and one row."""
    count = len(jax.tree.leaves(tables)[0])
    runs = jax.tree.map(lambda array: array.reshape(count, -1, *array.shape[1:]), rows)
    results = jax.vmap(lambda table, run: jax.vmap(lambda row: function(table, *row))(run))(tables, runs)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), results)
