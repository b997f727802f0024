"""A plan is an ending that is known to keep every rule. Each text holds one within its length: the guarantee.

A token may be drawn if a fresh plan is found after it, or if it is the next of the plan in hand. So the search for a
plan need not find every ending. It only must not be wrong, and it checks each by reading it through all the tallies.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxctrl.core.decoding.automaton import DEAD, NO_TOKEN
from jaxctrl.core.decoding.writing.lexicon import Lexicon
from jaxctrl.core.decoding.writing.tallies import ENDING, NO_PIECE, Role, Standing, Tallies
from jaxctrl.core.numerics import arange, argmax

FINISHING = 4
"""The most tokens with which a plan finishes a character, a word or a match."""

ROUNDS = 4


class Plan(NamedTuple):
    """Some single tokens, then each tally's piece so many times, and last the piece that ends the text.

    Attributes:
        finishers: The single tokens, padded with `NO_TOKEN`.
        times: For each tally's piece, and then for the ending.
        written: How many tokens of the next piece the text has already.
        spare: How far each total would be below its most.
    """

    finishers: Int[Array, "*rows finishing"]
    times: Int[Array, "*rows pieces"]
    ending: Int[Array, "*rows"]
    written: Int[Array, "*rows"]
    spare: Int[Array, "*rows tallies"]

    @property
    def is_opening(self) -> Bool[Array, "*rows"]:
        """Whether the opening is still to be written."""
        return self.times[..., 0] > 0

    @property
    def owes_nothing(self) -> Bool[Array, "*rows"]:
        """Whether it holds the ending at most."""
        return (self.finishers == NO_TOKEN).all(axis=-1) & (self.times[..., :-1] == 0).all(axis=-1)

    @property
    def is_empty(self) -> Bool[Array, "*rows"]:
        """Whether the text is complete."""
        return self.owes_nothing & (self.times[..., -1] == 0)


class Found(NamedTuple):
    """A plan, whether it keeps the rules, and if not whether that is for too many words, sentences or blocks."""

    plan: Plan
    is_valid: Bool[Array, "*candidates"]
    is_too_long: Bool[Array, "*candidates"]


def piece_sizes(tallies: Tallies, plan: Plan) -> Int[Array, "pieces"]:
    """Returns the tokens of each of a plan's pieces."""
    return jnp.diff(tallies.piece_bounds)[_pieces(plan)]


def size(tallies: Tallies, plan: Plan) -> Int[Array, ""]:
    """Returns how many tokens a plan still takes."""
    finishing = jnp.sum(plan.finishers != NO_TOKEN, dtype=jnp.int32)
    return finishing + jnp.sum(plan.times * piece_sizes(tallies, plan), dtype=jnp.int32) - plan.written


def next_token(tallies: Tallies, plan: Plan) -> Int[Array, ""]:
    """Returns a plan's next token, or `NO_TOKEN`."""
    piece = _pieces(plan)[_next_place(plan)]
    of_piece = jnp.where(plan.times.any(), tallies.piece_tokens[tallies.piece_bounds[piece] + plan.written], NO_TOKEN)
    return jnp.where(plan.finishers[0] == NO_TOKEN, of_piece, plan.finishers[0])


def advanced(tallies: Tallies, plan: Plan) -> Plan:
    """Returns what is left of a plan after its next token."""
    place = _next_place(plan)
    in_a_piece = plan.finishers[0] == NO_TOKEN
    written = plan.written + in_a_piece.astype(jnp.int32)
    is_through = in_a_piece & (written == piece_sizes(tallies, plan)[place])
    return plan._replace(
        finishers=jnp.append(plan.finishers[1:], jnp.int32(NO_TOKEN)),
        times=plan.times.at[place].add(-is_through.astype(jnp.int32)),
        written=jnp.where(is_through, 0, written),
    )


def search(
    tallies: Tallies, lexicon: Lexicon | None, standing: Standing, word: Int[Array, ""], token: Int[Array, ""]
) -> Found:
    """Looks for a plan after a token. `word` is the lexicon's node."""
    standing, finishers, is_finished = _finished(tallies, lexicon, standing, word, token)

    def attempt(times: Int[Array, "tallies"], _: None) -> tuple[Int[Array, "tallies"], Found]:
        end, ending = _read_through(tallies, standing, times)
        totals = tallies.totals(end)
        spare = tallies.most - totals
        plan = Plan(finishers, jnp.append(times, (ending != NO_PIECE).astype(jnp.int32)), ending, jnp.int32(0), spare)
        is_too_long = jnp.any((spare < 0) & ~tallies.has_role(Role.OTHER))
        return _corrected(tallies, times, totals), Found(plan, is_finished & tallies.accepts(end), is_too_long)

    _, attempts = jax.lax.scan(attempt, jnp.zeros_like(standing.counts), length=ROUNDS)
    chosen = jnp.where(attempts.is_valid.any(), argmax(attempts.is_valid.astype(jnp.int32)), ROUNDS - 1)
    return jax.tree.map(lambda leaf: leaf[chosen], attempts)


def _finished(
    tallies: Tallies, lexicon: Lexicon | None, standing: Standing, word: Int[Array, ""], token: Int[Array, ""]
) -> tuple[Standing, Int[Array, "finishing"], Bool[Array, ""]]:
    """Reads a token, and those that finish what it begins. Also tells whether that leaves a listed word."""

    enough = jnp.minimum(tallies.least, tallies.totals(tallies.after_token(standing, token)) + 1)

    def read(carry: tuple[Standing, Array, Array], _: None) -> tuple[tuple[Standing, Array, Array], Array]:
        standing, word, token = carry
        is_token = token != NO_TOKEN
        moved = tallies.after_token(standing, token)
        standing = Standing(*(jnp.where(is_token, new, old) for new, old in zip(moved, standing, strict=True)))
        is_owed = tallies.totals(standing) < enough
        nearing = jnp.where(is_owed, tallies.nearing[standing.nodes], NO_TOKEN)
        wanted = jnp.concatenate([nearing, tallies.finisher[standing.nodes]])
        if lexicon is not None:
            word = jnp.where(is_token, lexicon.after(word, token), word)
            wanted = jnp.append(wanted, lexicon.finisher[word])
        wanted = wanted[::-1]  # The last are the most particular about what finishes.
        return (standing, word, wanted[argmax((wanted != NO_TOKEN).astype(jnp.int32))]), token

    (standing, word, _), tokens = jax.lax.scan(read, (standing, word, token), length=1 + FINISHING)
    return standing, tokens[1:], jnp.all(standing.nodes != DEAD) & (lexicon is None or lexicon.is_word[word])


def _read_through(tallies: Tallies, standing: Standing, times: Int[Array, "tallies"]) -> tuple[Standing, Array]:
    """Reads each tally's piece so many times, and then the ending, which it also returns."""

    def read(standing: Standing, own: tuple[Array, Array]) -> tuple[Standing, None]:
        return tallies.after_pieces(standing, *own), None

    standing, _ = jax.lax.scan(read, standing, (arange(len(times)), times))
    ending = tallies.ending[standing.nodes[ENDING]]
    return tallies.after_pieces(standing, ending.clip(min=0), (ending != NO_PIECE).astype(jnp.int32)), ending


def _corrected(tallies: Tallies, times: Int[Array, "tallies"], totals: Int[Array, "tallies"]) -> Int[Array, "tallies"]:
    """Changes how often each piece comes, in turn, so that its tally would just reach its least."""

    def correct(totals: Array, place: Array) -> tuple[Array, Array]:
        gains = tallies.steady[place]
        wanted = -((totals[place] - tallies.least[place]) // gains[place].clip(min=1))
        change = jnp.where(gains[place] > 0, jnp.maximum(wanted, -times[place]), 0)
        return totals + change * gains, change

    return times + jax.lax.scan(correct, totals, arange(len(times)))[1]


def _pieces(plan: Plan) -> Int[Array, "pieces"]:
    return jnp.append(arange(len(plan.times) - 1), plan.ending.clip(min=0))


def _next_place(plan: Plan) -> Int[Array, ""]:
    return argmax((plan.times > 0).astype(jnp.int32))
