"""One row's step under a writer's rules: it offers the model's likeliest tokens, and keeps those that have a plan."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.decoding import endings
from jaxctrl.core.decoding.automaton import DEAD, NO_TOKEN
from jaxctrl.core.decoding.endings import TokenKind, has
from jaxctrl.core.decoding.sampler import LEAST_LOG_PROB
from jaxctrl.core.decoding.writing import pacing, plans
from jaxctrl.core.decoding.writing.lexicon import Lexicon
from jaxctrl.core.decoding.writing.pacing import Pace
from jaxctrl.core.decoding.writing.plans import Found, Plan
from jaxctrl.core.decoding.writing.tallies import FORBIDDEN, Role, Standing, Tallies
from jaxctrl.core.numerics import arange, argmax

CANDIDATES = 64
_WISH_TO_END = 0.3


class Offers(NamedTuple):
    """The tokens that a step may draw, and the plan after each."""

    tokens: Int[Array, "*rows candidates"]
    found: Found


class WriterState(NamedTuple):
    """Where a text stands. `word` is its node in the lexicon, and `offers` are those of the latest step."""

    standing: Standing
    word: Int[Array, "*rows"]
    plan: Plan
    pace: Pace
    offers: Offers


class Writer(struct.PyTreeNode):
    """The tables of a writer's rules. Its methods take one row."""

    tallies: Tallies
    lexicon: Lexicon | None
    first_plan: Plan

    def first_state(self) -> WriterState:
        """Returns the state before any token."""
        start = self.tallies.start
        count = min(CANDIDATES, self.tallies.labels.shape[1])
        nothing = Offers(jnp.int32(NO_TOKEN), Found(self.first_plan, jnp.bool_(False), jnp.bool_(False)))
        return WriterState(
            standing=Standing(start, jnp.zeros_like(start)),
            word=jnp.int32(DEAD) if self.lexicon is None else self.lexicon.start,
            plan=self.first_plan,
            pace=Pace.first(len(start)),
            offers=jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), nothing),
        )

    def accepts(self, state: WriterState) -> Bool[Array, ""]:
        """Tells whether a text may end here, as far as these rules go."""
        is_listed = self.lexicon is None or self.lexicon.is_word[state.word]
        return ~state.plan.is_opening & self.tallies.accepts(state.standing) & is_listed

    def planned_token(self, state: WriterState) -> Int[Array, ""]:
        """Returns the next token of the plan in hand, or `NO_TOKEN`."""
        return plans.next_token(self.tallies, state.plan)

    def offer(
        self,
        kinds: Int[Array, "vocab"],
        state: WriterState,
        scores: Float[Array, "vocab"],
        look_ahead: Float[Array, "vocab"],
        left: Int[Array, ""],
    ) -> tuple[WriterState, Float[Array, "vocab"]]:
        """Plans after the likeliest tokens. Returns the state with those offers, and the log-probabilities as urged."""
        tallies = self.tallies
        effects = tallies.effects_of(state.standing, slice(None))
        words = pacing.room(tallies, state.plan, left)
        urges = pacing.urges(
            tallies, kinds, effects, standing=state.standing, plan=state.plan, pace=state.pace, words=words
        )
        log_probs = jax.nn.log_softmax(scores + urges)

        # Tokens that only make the text too long stay in, since they show that the model would go on.
        allowance = (tallies.most - tallies.totals(state.standing))[:, None]
        is_over = tallies.has_role(Role.OTHER)[:, None] & (effects // 2 > allowance.clip(min=0))
        is_possible = ~jnp.any((effects == FORBIDDEN) | is_over, axis=0)
        if self.lexicon is not None:
            is_possible &= self.lexicon.following(state.word) != DEAD
        _, tokens = jax.lax.top_k(jnp.where(is_possible, log_probs + look_ahead, -jnp.inf), len(state.offers.tokens))

        found = jax.vmap(lambda token: plans.search(tallies, self.lexicon, state.standing, state.word, token))(tokens)
        fits = jax.vmap(lambda plan: plans.size(tallies, plan))(found.plan) <= left
        found = found._replace(
            is_valid=found.is_valid & fits & is_possible[tokens],
            is_too_long=(found.is_too_long | ~fits) & is_possible[tokens],
        )
        return state._replace(offers=Offers(tokens, found)), log_probs

    def scores(
        self,
        kinds: Int[Array, "vocab"],
        state: WriterState,
        log_probs: Float[Array, "vocab"],
        is_end: Bool[Array, "vocab"],
        *,
        is_acceptable: Bool[Array, ""],
        left: Int[Array, ""],
    ) -> tuple[WriterState, Float[Array, "vocab"], Float[Array, ""]]:
        """Returns the scores of the tokens, and that of closing the text by its plan."""
        tokens, found = state.offers
        plan = state.plan
        offered = log_probs[tokens]
        wish_to_end = jax.nn.logsumexp(log_probs, where=is_end)
        wish_to_go_on = jax.nn.logsumexp(offered, where=found.is_too_long & ~found.is_valid)

        stopping = pacing.share_that_stops(self.tallies, state.standing, plan, pacing.room(self.tallies, plan, left))
        stops = plan.owes_nothing & found.is_valid & has(kinds[tokens], TokenKind.BEGINS_WITH_SPACE)
        offered, stopped = endings.diverted(offered, jnp.where(stops, stopping, 0.0))
        wishes = jnp.stack([stopped, wish_to_go_on, jnp.where(is_acceptable, -jnp.inf, wish_to_end)])
        closing = jnp.where(plan.owes_nothing, jax.nn.logsumexp(wishes).clip(min=LEAST_LOG_PROB), -jnp.inf)

        scores = jnp.where(is_end & is_acceptable, log_probs, -jnp.inf)
        scores = scores.at[tokens].max(jnp.where(found.is_valid, offered, -jnp.inf))
        is_planned = (arange(len(scores)) == self.planned_token(state)) & ~plan.owes_nothing
        scores = jnp.where(is_planned, jnp.logaddexp(scores, wish_to_go_on).clip(min=LEAST_LOG_PROB), scores)

        is_denied = ~plan.owes_nothing & ~plan.is_opening & (jnp.exp(wish_to_end) > _WISH_TO_END)
        return state._replace(pace=state.pace._replace(is_overdue=state.pace.is_overdue | is_denied)), scores, closing

    def after(
        self, kinds: Int[Array, "vocab"], state: WriterState, token: Int[Array, ""], is_forced: Bool[Array, ""]
    ) -> WriterState:
        """Takes in a token. Unless that was `forced`, a fresh plan that was found after it replaces the old one."""
        tallies = self.tallies
        is_offer = (state.offers.tokens == token) & state.offers.found.is_valid & ~is_forced
        place = argmax(is_offer.astype(jnp.int32))
        plan = jax.tree.map(
            lambda fresh, rest: jnp.where(is_offer.any(), fresh[place], rest),
            state.offers.found.plan,
            plans.advanced(tallies, state.plan),
        )
        effects = jnp.where(pacing.owed(tallies, state.standing) > 0, tallies.effects_of(state.standing, token), 0)
        pace = state.pace.after(token, has(kinds[token], TokenKind.IS_BLANK), effects)
        return state._replace(
            standing=tallies.after_token(state.standing, token),
            word=state.word if self.lexicon is None else self.lexicon.after(state.word, token),
            plan=plan,
            pace=jax.tree.map(lambda new, old: jnp.where(state.plan.is_opening, old, new), pace, state.pace),
        )
