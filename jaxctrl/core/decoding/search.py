"""The decoding step under a constraint, with several particles for each sample."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import particles
from jaxctrl.core.decoding.constraint import (
    Constraint,
    Standing,
    first_standing,
    fixed_tokens,
    promises_of,
    standing_after,
    with_fixed,
)
from jaxctrl.core.decoding.loop import Decoded, DecodeState, Prompts, Status, Steps, decode_start
from jaxctrl.core.decoding.rated import Rated
from jaxctrl.core.decoding.sampler import Sampler, choose, nucleus, penalised, tempered, top
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.errors import require

_LEAST_LOG_PROB = -80.0
"""So that a required token is drawn even where the method does not propose it."""

_RESAMPLING, _CHOOSING = 2**31 - 1, 2**31 - 2
"""Folded into a key, where a draw folds in the token's index."""


class Search(struct.PyTreeNode):
    """Aims at the method's distribution, given the constraint, times exp(`strength` * the attribute's score)."""

    method: Method
    constraint: Constraint
    particles: int = struct.field(pytree_node=False, default=1)
    attribute: Attribute | None = None
    strength: Float[ArrayLike, "#rows"] = 1.0

    @property
    def is_rated(self) -> bool:
        """Then the last token takes one more step, to be read and rated."""
        return self.attribute is not None and self.particles > 1

    @property
    def proposer(self) -> Method:
        return Rated(self.method, self.attribute) if self.attribute is not None and self.is_rated else self.method


class Trail(NamedTuple):
    """What a particle inherits, beside its method's state. `promise` and `rating` are already in its weight."""

    standing: Standing
    status: Int[Array, "rows"]
    written: Int[Array, "rows"]
    promise: Float[Array, "rows"]
    rating: Float[Array, "rows"]


class SearchState(NamedTuple):
    """The particles of a sample are neighbouring rows."""

    rows: DecodeState
    trail: Trail
    log_weights: Float[Array, "rows"]


class Turn(NamedTuple):
    """What a step gave each row; and for each sample, the row that it would be if the search ended here.

    That row's text is its first `lengths` tokens, and no later step cuts it to fewer than `kept`.
    """

    steps: Steps
    parents: Int[Array, "rows"]
    is_fixed: Bool[Array, "rows"]
    chosen: Int[Array, "samples"]
    lengths: Int[Array, "samples"]
    kept: Int[Array, "samples"]


def search_start(
    model: LanguageModel,
    search: Search,
    prompts: Prompts,
    keys: Key[Array, "samples"],
    *,
    capacity: int,
    prompt_of_sample: Int[Array, "samples"],
) -> SearchState:
    count, rows = search.particles, len(keys) * search.particles
    # A lone particle draws as a row without a constraint does.
    own = keys if count == 1 else jax.vmap(lambda key: jax.random.split(key, count))(keys).reshape(rows)
    state = decode_start(
        model, search.proposer, prompts, own, capacity=capacity, prompt_of_row=prompt_of_sample.repeat(count)
    )
    trail = Trail(
        first_standing(search.constraint, rows),
        state.status,
        jnp.zeros(rows, jnp.int32),
        jnp.zeros(rows),
        jnp.zeros(rows),
    )
    return SearchState(state, trail, jnp.zeros(rows))


def search_step(model: LanguageModel, search: Search, sampler: Sampler, state: SearchState) -> tuple[SearchState, Turn]:
    """Weighs each row by what its next token can bring, resamples, and then draws."""
    rows, constraint = state.rows, search.constraint
    method_state, proposal = search.proposer.step(model, rows.method_state, rows.token, rows.new_tokens)
    left = (rows.room if sampler.length is None else jnp.minimum(rows.room, sampler.length)) - rows.new_tokens - 1
    trail, log_weights = _reviewed(search, state, proposal, method_state, left)

    log_probs = tempered(sampler, penalised(sampler, jnp.maximum(proposal.log_probs, _LEAST_LOG_PROB), rows.seen))
    log_probs = with_fixed(
        constraint, trail.standing, jax.nn.log_softmax(log_probs) if search.particles > 1 else log_probs
    )
    promises = promises_of(constraint, trail.standing, left, sampler.stops(jnp.arange(log_probs.shape[1])[None]))
    scores, token_at = top(sampler, log_probs + promises)
    scores = nucleus(sampler, scores)
    is_stuck = (trail.status == Status.RUNNING.value) & ~jnp.isfinite(scores.max(axis=-1))
    trail = trail._replace(status=jnp.where(is_stuck, Status.FAILED.value, trail.status))
    log_weights = jnp.where(trail.status == Status.FAILED.value, -jnp.inf, log_weights)

    parents, choice, log_weights = _selected(search.particles, sampler, rows, trail, scores, log_weights)
    trail, seen = jax.tree.map(lambda leaf: leaf[parents], (trail, rows.seen))
    action = token_at(parents, choice)
    is_fixed = action == model.vocab_size
    token = jnp.where(is_fixed, fixed_tokens(constraint, trail.standing), action)
    trail = _advanced(
        constraint, trail._replace(promise=promises[parents, action]), action, token, sampler.stops(action)
    )
    is_running = trail.status == Status.RUNNING.value
    token = jnp.where(is_running, token.clip(min=0), 0)
    rows = rows._replace(
        token=token,
        status=trail.status,
        new_tokens=rows.new_tokens + 1,
        seen=seen.at[jnp.arange(len(token)), token].set(True),
        method_state=particles.inherited(method_state, parents) if search.particles > 1 else method_state,
    )
    steps = Steps(token, trail.status, proposal.losses[parents], proposal.log_probs[parents, token])
    chosen = _chosen(search.particles, sampler, rows.keys, log_weights)
    kept = trail.standing.kept.clip(min=0)
    lengths = jnp.where(trail.standing.is_acceptable, trail.written, kept)
    turn = Turn(steps, parents, is_fixed, chosen, lengths[chosen], kept[chosen])
    return SearchState(rows, trail, log_weights), turn


def _reviewed(
    search: Search, state: SearchState, proposal: Proposal, method_state: Any, left: Int[Array, "rows"]
) -> tuple[Trail, Float[Array, "rows"]]:
    """Takes in the rating of the token that was just read, and ends the rows that can write no more."""
    trail = state.trail
    is_running = trail.status == Status.RUNNING.value
    rating = (
        jnp.where(is_running, search.strength * method_state.score, trail.rating) if search.is_rated else trail.rating
    )
    is_sound = jnp.isfinite(proposal.losses).all(axis=-1) & jnp.isfinite(proposal.log_probs.max(axis=-1))
    outcome = jnp.select(
        [~jnp.isfinite(rating), trail.standing.is_over, left < 0, ~is_sound],
        [Status.FAILED.value, Status.STOPPED.value, Status.FULL.value, Status.FAILED.value],
        Status.RUNNING.value,
    )
    status = jnp.where(is_running, outcome, trail.status)
    return trail._replace(status=status, rating=rating), state.log_weights + rating - trail.rating


def _selected(
    count: int, sampler: Sampler, rows: DecodeState, trail: Trail, scores: Array, log_weights: Array
) -> tuple[Int[Array, "rows"], Int[Array, "rows"], Float[Array, "rows"]]:
    """Each row's parent, its choice among the parent's candidates, and its weight."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(rows.keys, rows.new_tokens)
    if count == 1:
        return jnp.arange(len(keys)), choose(keys, scores, sampler.temperature), log_weights
    is_running = trail.status == Status.RUNNING.value
    # A row that has ended has one way to go on, which changes nothing.
    staying = jnp.where(jnp.arange(scores.shape[1]) == 0, 0.0, -jnp.inf)[None]
    gains = jnp.where(is_running[:, None], scores - trail.promise[:, None], staying)
    first_rows = jnp.arange(len(keys)) // count * count

    def by_sampling() -> tuple[Array, Array, Array]:
        weights = (log_weights + jax.nn.logsumexp(gains, axis=-1)).reshape(-1, count)
        own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys[::count], _RESAMPLING)
        parents, weights = jax.vmap(particles.resampled)(own_keys, weights, is_running.reshape(-1, count).any(axis=-1))
        parents = first_rows + parents.ravel()
        return parents, choose(keys, gains[parents], 1.0), weights.ravel()

    def by_beam() -> tuple[Array, Array, Array]:
        is_copy = (rows.new_tokens == 0) & (first_rows != jnp.arange(len(keys)))
        totals = jnp.where(is_copy, -jnp.inf, log_weights)[:, None] + gains
        parents, choice, weights = jax.vmap(particles.likeliest)(totals.reshape(-1, count, totals.shape[1]))
        return first_rows + parents.ravel(), choice.ravel(), weights.ravel()

    return jax.lax.cond(jnp.all(sampler.temperature == 0), by_beam, by_sampling)


def _advanced(constraint: Constraint, trail: Trail, action: Array, token: Array, is_end: Array) -> Trail:
    status = jnp.where((trail.status == Status.RUNNING.value) & is_end, Status.STOPPED.value, trail.status)
    writes = status == Status.RUNNING.value
    written = trail.written + (writes & (token >= 0))
    moved = standing_after(constraint, trail.standing, action, written)
    standing = jax.tree.map(lambda new, old: jnp.where(writes, new, old), moved, trail.standing)
    return trail._replace(standing=standing, status=status, written=written)


def _chosen(count: int, sampler: Sampler, keys: Key[Array, "rows"], log_weights: Array) -> Int[Array, "samples"]:
    own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys[::count], _CHOOSING)
    choice = choose(own_keys, log_weights.reshape(-1, count), jnp.max(sampler.temperature))
    return jnp.arange(len(choice)) * count + choice


def decode_constrained(
    model: LanguageModel,
    method: Method,
    prompts: Prompts,
    keys: Key[Array, "samples"],
    constraint: Constraint,
    *,
    length: int,
    sampler: Sampler | None = None,
    particles: int = 1,
    attribute: Attribute | None = None,
) -> Decoded:
    """Like `decode`, but every row that has not failed meets the constraint. Pure, so wrap it in `jax.jit`.

    Each key's text is one of `particles` rows. As they grow in number, and with a `top_k` of 0, it is drawn from the
    method's distribution given the constraint, times exp(the `attribute`'s score). At temperature 0 they are a beam.
    `length` and `particles` are static. What the method or the sampler holds for each row, it holds for each particle.
    A text that meets a stop text keeps the token that completed it.
    """
    samples = len(keys)
    require(particles >= 1, "Use at least one particle.")
    require(len(prompts.tokens) in (1, samples), "Give one prompt, or one for each key.")
    search, sampler = Search(method, constraint, particles, attribute), sampler or Sampler()
    sampler = sampler.replace(length=length if sampler.length is None else jnp.minimum(sampler.length, length))
    which = jnp.arange(samples) % len(prompts.tokens)
    start = search_start(
        model, search, prompts, keys, capacity=prompts.tokens.shape[1] + length, prompt_of_sample=which
    )
    _, turns = jax.lax.scan(
        lambda state, _: search_step(model, search, sampler, state), start, length=length + search.is_rated
    )

    def back(rows: Array, turn: Any) -> tuple[Array, Steps]:
        return turn.parents[rows], jax.tree.map(lambda leaf: leaf[rows], turn.steps)

    steps = jax.lax.scan(back, turns.chosen[-1], turns, reverse=True)[1]
    return Decoded(steps.tokens[:length].T, turns.lengths[-1], steps.status[-1], steps.losses[:length].swapaxes(0, 1))
