"""The one decoding step, in five stages: propose, limit, mask, select and record.

Without a constraint, a budget or several particles, that part is left out as the step is traced.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxctrl.core.decoding import constraint as constraints
from jaxctrl.core.decoding import masking, particles
from jaxctrl.core.decoding.budget import affordable_gains, affordable_log_probs
from jaxctrl.core.decoding.divergence import Spent, kl_of, log_ratios_of
from jaxctrl.core.decoding.masking import Masked
from jaxctrl.core.decoding.particles import ParticleState
from jaxctrl.core.decoding.sampler import (
    LEAST_LOG_PROB,
    adjusted,
    candidates,
    draw,
    tempered,
    with_count_penalties,
    with_logit_penalty,
)
from jaxctrl.core.decoding.state import Decoder, DecodeState, Status
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Proposal
from jaxctrl.core.numerics import arange

RUNNING, STOPPED, FAILED, FULL = (status.value for status in Status)


class Step(NamedTuple):
    """What a step gave each row.

    Attributes:
        tokens: Each counts while its row's status is running.
        log_probs: Of each token under the method's distribution.
        parents: The row whose text each row goes on with.
        is_fixed: The token is a template's own text.
        leaders: For each sample, the row that it would be if decoding ended here.
        lengths: How many tokens the row's text would then keep.
        settled: No later step cuts the text to fewer tokens than this.
        log_weights: Of the particles, if there are several.
        spent: Only where the decoder `measures_kl`. Its `guarantee` also has how far the constraint favoured the row.
        plain_log_probs: Likewise, of each token under the unsteered model.
        scores: Where the decoder `reports_scores`, that of the row's text before this step's token.
        alternatives: The log-probabilities of the likeliest tokens under the method's distribution, and those tokens.
    """

    tokens: Int[Array, "*steps rows"]
    status: Int[Array, "*steps rows"]
    losses: Float[Array, "*steps rows updates"]
    log_probs: Float[Array, "*steps rows"]
    parents: Int[Array, "*steps rows"]
    is_fixed: Bool[Array, "*steps rows"]
    leaders: Int[Array, "*steps samples"]
    lengths: Int[Array, "*steps rows"]
    settled: Int[Array, "*steps rows"]
    log_weights: Float[Array, "*steps rows"] | None
    spent: Spent | None = None
    plain_log_probs: Float[Array, "*steps rows"] | None = None
    scores: Float[Array, "*steps rows"] | None = None
    alternatives: tuple[Float[Array, "*steps rows count"], Int[Array, "*steps rows count"]] | None = None


class _Selected(NamedTuple):
    """The row whose text each row goes on with, and the action that it takes."""

    parents: Int[Array, "rows"]
    action: Int[Array, "rows"]


def step(model: LanguageModel, decoder: Decoder, state: DecodeState) -> tuple[DecodeState, Step, Proposal]:
    """Adds one token to every running row."""
    state, proposal = _propose(model, decoder, state)
    state, proposal = _limit(decoder, state, proposal)
    state, masked = _mask(decoder, state, proposal)
    state, selected = _select(decoder, state, masked)
    state, report = _record(decoder, state, proposal, selected)
    return state, report, proposal


def _propose(model: LanguageModel, decoder: Decoder, state: DecodeState) -> tuple[DecodeState, Proposal]:
    """Runs the method on the latest token, and ends the rows that can write no more."""
    method_state, proposal = decoder.proposer.step(model, state.method_state, state.token, state.clock)
    return _with_ended_rows(decoder, state._replace(method_state=method_state), proposal), proposal


def _limit(decoder: Decoder, state: DecodeState, proposal: Proposal) -> tuple[DecodeState, Proposal]:
    """Weakens the proposal to what the budget allows."""
    if decoder.budget is None or state.spent is None or proposal.unsteered is None:
        return state, proposal
    log_probs, spent = affordable_log_probs(
        decoder.budget, state.spent, proposal.log_probs, proposal.unsteered, state.clock, _tokens_left(decoder, state)
    )
    return state._replace(spent=spent), proposal._replace(log_probs=log_probs)


def _mask(decoder: Decoder, state: DecodeState, proposal: Proposal) -> tuple[DecodeState, Masked]:
    """Applies the sampler's penalties and the constraint. A row with nothing left to draw fails."""
    sampler = decoder.sampler
    constraint = decoder.constraint
    logits = proposal.log_probs if proposal.logits is None else proposal.logits
    log_probs = with_logit_penalty(sampler, proposal.log_probs, logits, state.seen)
    if constraint is not None:
        log_probs = jnp.maximum(log_probs, LEAST_LOG_PROB)
    scores = adjusted(sampler, log_probs, state.seen, state.clock)
    scores = with_count_penalties(sampler, scores, state.counts)
    if decoder.tempers_first:
        scores = tempered(sampler, scores)
    if state.particles is not None:
        scores = jax.nn.log_softmax(scores)

    masked = Masked(scores, None)
    if constraint is not None and state.constraint is not None:
        is_end = sampler.stops(arange(scores.shape[1] + 1)[None])
        followed, masked = masking.masked(
            constraint,
            state.constraint,
            scores,
            is_end=is_end,
            last_token=state.token,
            left=_tokens_left(decoder, state),
        )
        state = state._replace(constraint=followed)
        if state.spent is not None:
            free = masking.unmasked(constraint, followed, jax.nn.log_softmax(scores), is_end)
            cost = kl_of(log_ratios_of(masked.scores, free), free)
            state = state._replace(spent=state.spent.plus(state.status == RUNNING, guarantee=cost))

    is_stuck = (state.status == RUNNING) & ~jnp.isfinite(masked.scores.max(axis=-1))
    return state._replace(status=jnp.where(is_stuck, FAILED, state.status)), masked


def _select(decoder: Decoder, state: DecodeState, masked: Masked) -> tuple[DecodeState, _Selected]:
    """Draws each row's action. Among particles, the likelier rows first take the others' places."""
    keys = jax.vmap(jax.random.fold_in)(state.keys, state.clock)
    sampler = decoder.sampler
    if decoder.tempers_first:
        sampler = sampler.replace(temperature=jnp.sign(sampler.temperature))
    if state.particles is None:
        return state, _Selected(arange(len(keys)), draw(sampler, keys, masked.scores))
    return _resampled(decoder, state, state.particles, keys, masked)


def _record(decoder: Decoder, state: DecodeState, proposal: Proposal, selected: _Selected) -> tuple[DecodeState, Step]:
    """Writes each action into the state, charges for it, and reports the step."""
    parents, action = selected
    if decoder.constraint is not None and state.constraint is not None:
        followed, action, has_ended = masking.resolved(decoder.constraint, state.constraint, action)
        status = jnp.where((state.status == RUNNING) & has_ended, STOPPED, state.status)
        state = state._replace(constraint=followed, status=status)
    vocab_size = proposal.log_probs.shape[1]
    has_drawn = (state.status == RUNNING) & (action < vocab_size)
    written_before = state.written
    state = _with_action(decoder, state, action)
    drawn = jnp.where(has_drawn, action, state.token)

    leaders = arange(len(action))
    log_weights = None
    if state.particles is not None:
        log_weights = state.particles.log_weights
        if proposal.log_weights is not None:
            log_weights += jnp.where(state.written > written_before, proposal.log_weights[parents, state.token], 0.0)
        state = state._replace(particles=state.particles._replace(log_weights=log_weights))
        leaders = particles.leaders(decoder.particles, state.keys, log_weights, decoder.sampler.temperature)

    lengths = settled = state.written
    if state.constraint is not None:
        lengths, settled = state.constraint.lengths(state.written)
    report = Step(
        tokens=state.token,
        status=state.status,
        losses=proposal.losses[parents],
        log_probs=proposal.log_probs[parents, drawn],
        parents=parents,
        is_fixed=action == vocab_size,
        leaders=leaders,
        lengths=lengths,
        settled=settled,
        log_weights=log_weights,
        scores=state.method_state.score if decoder.reports_scores else None,
    )
    if decoder.alternatives:
        best, tokens = jax.lax.top_k(proposal.log_probs, min(decoder.alternatives, vocab_size))
        report = report._replace(alternatives=(best[parents], tokens[parents]))
    return _charged(decoder, state, report, proposal, drawn, has_drawn)


def _charged(
    decoder: Decoder,
    state: DecodeState,
    report: Step,
    proposal: Proposal,
    drawn: Int[Array, "rows"],
    has_drawn: Bool[Array, "rows"],
) -> tuple[DecodeState, Step]:
    """Adds what the step cost, where that is measured."""
    if state.spent is None or (unsteered := proposal.unsteered) is None:
        return state, report
    log_ratios = log_ratios_of(proposal.log_probs, unsteered)
    parents = report.parents
    spent = state.spent.plus(has_drawn, kl=kl_of(log_ratios, unsteered)[parents], log_ratio=log_ratios[parents, drawn])
    guarantee = spent.guarantee
    if state.constraint is not None and state.particles is not None:
        guarantee += (state.particles.choice_nats(decoder.particles) - spent.choice).clip(min=0)
    report = report._replace(spent=spent._replace(guarantee=guarantee), plain_log_probs=unsteered[parents, drawn])
    return state._replace(spent=spent), report


def _tokens_left(decoder: Decoder, state: DecodeState) -> Int[Array, "rows"]:
    """Returns how many tokens may follow the one that is drawn now."""
    length = decoder.sampler.length
    return (state.room if length is None else jnp.minimum(state.room, length)) - state.clock - 1


def _with_ended_rows(decoder: Decoder, state: DecodeState, proposal: Proposal) -> DecodeState:
    """Takes in the score of the token that was just read, and ends the rows that can write no more."""
    is_running = state.status == RUNNING
    length = decoder.sampler.length
    is_sound = jnp.isfinite(proposal.losses).all(axis=-1) & jnp.isfinite(proposal.log_probs.max(axis=-1))
    outcomes: list[tuple[Array, int]] = []
    if decoder.weighs_by_score and (weights := state.particles) is not None:
        has_text = is_running & (state.written > 0)  # A mean over no tokens is not a number.
        score = jnp.where(has_text, decoder.strength * state.method_state.score, weights.score)
        gains, spent = affordable_gains(
            decoder.budget, state.spent, decoder.particles, weights.log_weights, score - weights.score
        )
        weights = weights._replace(log_weights=weights.log_weights + gains, score=weights.score + gains)
        state = state._replace(particles=weights, spent=spent)
        outcomes.append((~jnp.isfinite(score), FAILED))
    if state.constraint is not None:  # Its plan ends within the room that there is.
        outcomes += [(state.constraint.is_over, STOPPED), (_tokens_left(decoder, state) < 0, FULL)]
    elif length is not None:
        outcomes.append((state.clock >= length, FULL))
    outcomes.append((~is_sound | (state.clock >= state.room), FAILED))
    outcome = jnp.select([met for met, _ in outcomes], [status for _, status in outcomes], RUNNING)
    return state._replace(status=jnp.where(is_running, outcome, state.status))


def _resampled(
    decoder: Decoder, state: DecodeState, weights: ParticleState, keys: Key[Array, "rows"], masked: Masked
) -> tuple[DecodeState, _Selected]:
    """Weighs each row by what its next token can bring, and gives each its parent's state."""
    best, action_at = candidates(decoder.sampler, masked.scores)
    is_beam = jnp.broadcast_to(jnp.ravel(decoder.sampler.temperature) == 0, state.status.shape)
    if decoder.constraint is None or decoder.keeps_variety:
        lost = jax.nn.logsumexp(masked.scores, axis=-1) - jax.nn.logsumexp(best, axis=-1)
        best += jnp.where(is_beam | ~jnp.isfinite(lost), 0.0, lost)[:, None]

    # A row that has ended has one way to go on, which changes nothing.
    staying = jnp.where(arange(best.shape[1]) == 0, 0.0, -jnp.inf)[None]
    is_running = state.status == RUNNING
    parents, choices, log_weights, favour = particles.select(
        decoder.particles,
        keys,
        log_weights=jnp.where(state.status == FAILED, -jnp.inf, weights.log_weights),
        gains=jnp.where(is_running[:, None], best - weights.look_ahead[:, None], staying),
        # A row that has paid for more of a template's text would lose to one that puts that off with a run-on word.
        cohorts=jnp.zeros_like(state.clock) if state.constraint is None else state.constraint.copied,
        is_running=is_running,
        is_first=state.clock == 0,
        is_beam=is_beam,
    )
    action = action_at(parents, choices)

    look_ahead = weights.look_ahead[parents] if masked.look_ahead is None else masked.look_ahead[parents, action]
    children = jax.tree.map(lambda leaf: leaf[parents], state._replace(method_state=None))._replace(
        keys=state.keys,
        method_state=particles.inherited(state.method_state, parents),
        particles=ParticleState(log_weights, look_ahead, weights.score[parents], weights.favour[parents] + favour),
    )
    return children, _Selected(parents, action)


def _with_action(decoder: Decoder, state: DecodeState, action: Int[Array, "rows"]) -> DecodeState:
    status = jnp.where((state.status == RUNNING) & decoder.sampler.stops(action), STOPPED, state.status)
    writes = status == RUNNING
    constraint = decoder.constraint
    followed = state.constraint
    token = action if constraint is None or followed is None else constraints.token_of(constraint, followed, action)
    written = state.written + (writes & (token >= 0)).astype(jnp.int32)
    if constraint is not None and followed is not None:
        moved = constraints.state_after(constraint, followed, action, written)
        followed = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(writes, new, old), moved, followed)
    token = jnp.where(writes, token.clip(min=0), 0)
    seen = state.seen.at[arange(len(token)), token].set(True)
    if state.counts is not None:
        state = state._replace(counts=state.counts.at[arange(len(token)), token].add(writes.astype(jnp.float32)))
    return state._replace(
        token=token, status=status, clock=state.clock + 1, written=written, seen=seen, constraint=followed
    )
