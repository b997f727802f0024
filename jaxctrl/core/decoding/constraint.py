"""What a text must and must not hold, as a mask and a look-ahead for every next token."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core import platform
from jaxctrl.core.decoding.automaton import ANY_BOUNDARY, COUNTERS, DEAD, LOG_DODGE, NO_TOKEN, START, Automaton, Place
from jaxctrl.core.decoding.bans import AT_BOUNDARY, BANNED, Bans, Match
from jaxctrl.core.decoding.intents import Intents
from jaxctrl.core.decoding.writing.writer import Writer, WriterState
from jaxctrl.core.numerics import arange

_NOWHERE = -1

Result = TypeVar("Result")


class ConstraintState(NamedTuple):
    """How far each text is through its constraint.

    Attributes:
        kept: The most tokens that the text can be cut back to and be acceptable, or -1.
        settled: The same, less an end that the next token may still revoke.
        copied: How many of a template's own tokens the text has.
        is_closing: Only the fixed text that closes it is still written.
    """

    place: Place
    match: Match
    is_acceptable: Bool[Array, "rows"]
    is_over: Bool[Array, "rows"]
    kept: Int[Array, "rows"]
    settled: Int[Array, "rows"]
    copied: Int[Array, "rows"]
    is_closing: Bool[Array, "rows"]
    writing: WriterState | None

    @property
    def is_forced(self) -> Bool[Array, "rows"]:
        """Whether the next token is one of an opening or a closing."""
        return self.is_closing if self.writing is None else self.is_closing | self.writing.plan.is_opening

    def lengths(self, written: Int[Array, "rows"]) -> tuple[Int[Array, "rows"], Int[Array, "rows"]]:
        """Returns the tokens that each text keeps if it ends here, and those that it keeps whatever follows."""
        return jnp.where(self.is_acceptable, written, self.kept.clip(min=0)), self.settled.clip(min=0)


class Constraint(struct.PyTreeNode):
    """Required and banned entries, a writer's rules, a shape or a template. `jaxctrl.make_constraint` makes one.

    Every array but those of the vocabulary has a first axis that divides the rows into equal runs.

    Attributes:
        first_match: The state of `bans` at the end of the prompt.
        kinds: Each token's `TokenKind`.
        writer: With it, `automata` only draw a text towards its required entries.
        intents: Those of a shape.
    """

    automata: Automaton
    bans: Bans | None
    first_match: Int[Array, "tables"]
    is_boundary: Bool[Array, "vocab"]
    kinds: Int[Array, "vocab"]
    writer: Writer | None = None
    intents: Intents | None = None


def first_constraint_state(constraint: Constraint, rows: int) -> ConstraintState:
    """Returns the state before any new token."""
    zeros = jnp.zeros(rows, jnp.int32)
    nowhere = jnp.full(rows, _NOWHERE, jnp.int32)
    place = Place(zeros + START, jnp.zeros(rows, jnp.uint32), jnp.zeros((rows, COUNTERS), jnp.int32))
    with_prompt = jnp.repeat(constraint.first_match, rows // len(constraint.first_match))
    match = Match(jnp.stack([with_prompt, zeros + AT_BOUNDARY], axis=-1), zeros)
    never = jnp.zeros(rows, bool)
    writing = None
    if constraint.writer is not None:
        writing = over_rows(lambda writer, _: writer.first_state(), constraint.writer, zeros)
    state = ConstraintState(place, match, never, never, nowhere, nowhere, zeros, never, writing)
    return _judged(constraint, state, written=zeros)


def token_of(constraint: Constraint, state: ConstraintState, action: Int[Array, "rows"]) -> Int[Array, "rows"]:
    """Returns the token that each action writes. It is negative where a template's last blank ends with none."""
    return jnp.where(action == len(constraint.is_boundary), _fixed_tokens(constraint, state), action)


def with_fixed_action(
    constraint: Constraint, state: ConstraintState, log_probs: Float[Array, "rows vocab"]
) -> Float[Array, "rows actions"]:
    """Adds the action that writes a template's text. A blank at its end is closed by any token that ends a word."""
    fixed = _fixed_tokens(constraint, state)[:, None]
    last = platform.with_shortcut(
        jnp.any(fixed == ANY_BOUNDARY),
        lambda: jax.nn.logsumexp(log_probs, axis=-1, keepdims=True, where=constraint.is_boundary[None]),
        lambda: jnp.zeros_like(log_probs[:, :1]),
    )
    last = jnp.where(fixed >= 0, jnp.take_along_axis(log_probs, fixed.clip(min=0), axis=-1), last)
    return jnp.concatenate([log_probs, jnp.where(fixed == NO_TOKEN, -jnp.inf, last)], axis=-1)


def look_ahead(
    constraint: Constraint, state: ConstraintState, left: Int[Array, "rows"], is_end: Bool[Array, "#rows actions"]
) -> Float[Array, "rows actions"]:
    """Returns the log of the chance of success after each action, with `left` more to come, or else -inf."""
    clear, dodging = over_rows(_by_class, constraint.automata, state, left)
    may_end = state.is_acceptable | over_rows(_can_be_cut_back, constraint.automata, state.kept)
    rows, count = clear.shape
    classes = constraint.automata.classes
    places = jnp.repeat(classes, rows // len(classes), axis=0)
    if constraint.bans is not None:
        verdicts = over_rows(Bans.verdicts, constraint.bans, state.match)
        closing = jnp.where(state.match.is_pending, BANNED, 0)
        verdicts = jnp.concatenate([verdicts, closing[:, None]], axis=-1)
        places = jnp.where(verdicts >= BANNED, 2 * count, places + count * verdicts)
    # On a CPU, gathers over the vocabulary are most of a constraint's cost. So there is one, from one flat table.
    banned = jnp.full((rows, 1), -jnp.inf, jnp.float32)
    ending = jnp.where(may_end, 0.0, -jnp.inf)[:, None]
    table = jnp.concatenate([clear, dodging, banned, ending], axis=-1)
    places = jnp.where(is_end, 2 * count + 1, places) + table.shape[1] * arange(rows)[:, None]
    guesses = table.ravel().at[places.astype(jnp.uint32)].get(mode="promise_in_bounds")
    lifts = over_rows(Automaton.log_lifts, constraint.automata, state.place, left)
    return jax.vmap(lambda row, own: row.at[constraint.automata.common[0]].add(own))(guesses, lifts)


def state_after(
    constraint: Constraint, state: ConstraintState, action: Int[Array, "rows"], written: Int[Array, "rows"]
) -> ConstraintState:
    """Returns the state after an action. `written` counts the tokens with this one."""

    def moved(automaton: Automaton, place: Place, action: Array) -> Place:
        return automaton.after(place, automaton.classes[action])

    def matched(bans: Bans, match: Match, action: Array) -> Match:
        after_fixed_text = (AT_BOUNDARY, 0)
        is_fixed = action == len(constraint.is_boundary)
        return Match(*map(jnp.where, [is_fixed] * 2, after_fixed_text, bans.after(match, action)))

    def written_on(writer: Writer, writing: WriterState, token: Array, is_forced: Array) -> WriterState:
        return writer.after(constraint.kinds, writing, token, is_forced)

    match = state.match if constraint.bans is None else over_rows(matched, constraint.bans, state.match, action)
    place = over_rows(moved, constraint.automata, state.place, action)
    copied = state.copied + (action == len(constraint.is_boundary)).astype(jnp.int32)
    writing = None
    if constraint.writer is not None:
        writing = over_rows(written_on, constraint.writer, state.writing, action, state.is_forced)
    return _judged(constraint, state._replace(place=place, match=match, copied=copied, writing=writing), written)


def _judged(constraint: Constraint, state: ConstraintState, written: Int[Array, "rows"]) -> ConstraintState:
    """Says whether each text may end, whether it must, and where it can be cut back to."""
    if constraint.writer is not None and state.writing is not None:
        is_complete = state.writing.plan.is_empty
        is_acceptable = over_rows(Writer.accepts, constraint.writer, state.writing) & ~state.match.is_pending
        is_acceptable |= is_complete
        return state._replace(
            is_acceptable=is_acceptable, is_over=state.is_closing & is_complete, kept=written, settled=written
        )

    def of_row(
        automaton: Automaton, place: Place, match: Match, kept: Array, settled: Array, written: Array
    ) -> tuple[Array, Array, Array, Array]:
        is_acceptable = (automaton.cost(place) == 0) & ~match.is_pending
        is_kept = is_acceptable & automaton.is_lasting[place.node]
        kept = jnp.where(is_kept, written, jnp.where(automaton.revokes[place.node], settled, kept))
        settled = jnp.where(is_kept & automaton.cuts_back, settled, kept)
        return is_acceptable, automaton.is_final[place.node], kept, settled

    is_acceptable, is_over, kept, settled = over_rows(
        of_row, constraint.automata, state.place, state.match, state.kept, state.settled, written
    )
    is_over |= state.is_closing & is_acceptable
    return state._replace(is_acceptable=is_acceptable, is_over=is_over, kept=kept, settled=settled)


def _fixed_tokens(constraint: Constraint, state: ConstraintState) -> Int[Array, "rows"]:
    return over_rows(lambda automaton, node: automaton.fixed[node], constraint.automata, state.place.node)


def _can_be_cut_back(automaton: Automaton, kept: Array) -> Array:
    return automaton.cuts_back & (kept != _NOWHERE)


def _by_class(automaton: Automaton, state: PyTree, left: Array) -> tuple[Array, Array]:
    """Returns one row's look-ahead for each class; and that for a token which spells a banned word."""

    def chance(place: Place, left: Array) -> Array:
        spare = left - automaton.cost(place)
        is_final = automaton.is_final[place.node]
        kept = jnp.where(automaton.revokes[place.node], state.settled, state.kept)
        is_free = _can_be_cut_back(automaton, kept) | (is_final & (kept != _NOWHERE))
        guess = jnp.where(is_free, automaton.log_dodge(place), automaton.look_ahead(place, spare))
        guess = jnp.where(is_final | (left == 0), 0.0, guess)
        return jnp.where((place.node != DEAD) & (is_free | (spare >= 0)), guess, -jnp.inf)

    places = automaton.after(state.place, automaton.every_class)
    clear = chance(places, left)
    dodging = chance(automaton.after(places, automaton.escape), left - 1) + LOG_DODGE
    # Where the automaton knows of the banned word, its plan already lengthens it.
    return clear, jnp.where(automaton.ends_in_banned_word[places.node], clear, dodging)


def over_rows(function: Callable[..., Result], tables: Automaton | Bans | Writer | Intents, *rows: PyTree) -> Result:
    """Maps a function of one table and one row."""
    count = len(jax.tree.leaves(tables)[0])
    runs = jax.tree.map(lambda array: array.reshape(count, -1, *array.shape[1:]), rows)
    results = jax.vmap(lambda table, run: jax.vmap(lambda row: function(table, *row))(run))(tables, runs)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), results)
