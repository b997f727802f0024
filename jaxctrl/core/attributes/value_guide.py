"""A guide that reads the text. From hidden states, its value predicts what the finished text will score."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxctrl.core.attributes.contract import Attribute, Candidates, Text
from jaxctrl.core.attributes.guide import MEMORY, added_evidence, faded, used_tokens
from jaxctrl.core.numerics import arange, einsum

_SUREST = 1.5
"""In log-odds. A value is often wrong where it is sure, so the steering never stops altogether."""


class _Reading(NamedTuple):
    log_odds: Float[Array, "rows"]
    faded_sum: Float[Array, "rows"]
    faded_count: Float[Array, "rows"]
    used: Bool[Array, "rows vocab"]


class ValueGuide(Attribute):
    """The value is linear in the latest hidden state, and in their fading mean.

    Attributes:
        weights: For those two.
        bias: Of the value's log-odds.
        evidence: What a token is expected to add to them.
        rarity: The share of its evidence that counts in a token's favour. A common one would be planted in every text.
        gain: The exponent of a token's weight at a strength of 1.
    """

    weights: Float[Array, "2 width"]
    bias: Float[ArrayLike, ""]
    evidence: Float[Array, "vocab"]
    rarity: Float[Array, "vocab"]
    gain: Float[ArrayLike, ""]

    def init(self, text: Text) -> _Reading:
        shares = faded(text.present)
        terms = einsum("btd,kd->kbt", text.hidden, self.weights)
        total = jnp.sum(shares * terms[1], axis=1, where=text.present)
        count = shares.sum(axis=1)
        latest = jnp.sum(terms[0], axis=1, where=shares == 1)
        return _Reading(
            self.bias + latest + total / count.clip(min=1), total, count, used_tokens(text, len(self.evidence))
        )

    def advance(self, state: _Reading, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> _Reading:
        latest, term = einsum("bd,kd->kb", hidden, self.weights)
        total = MEMORY * state.faded_sum + term
        count = MEMORY * state.faded_count + 1
        used = state.used.at[arange(len(token)), token].set(True)
        return _Reading(self.bias + latest + total / count, total, count, used)

    def need(self, state: _Reading) -> Float[Array, "rows"]:
        return 2 * jax.nn.sigmoid(-state.log_odds.clip(max=_SUREST))

    def token_weights(self, state: _Reading, candidates: Candidates) -> Float[Array, "rows candidates"]:
        evidence = jnp.minimum(self.evidence, self.evidence * self.rarity)
        added = added_evidence(candidates.pick(evidence[None]), candidates.pick(state.used))
        return jnp.asarray(self.gain) * jax.nn.log_sigmoid(state.log_odds.clip(max=_SUREST)[:, None] + added)

    def score(self, text: Text) -> Float[Array, "rows"]:
        return jax.nn.log_sigmoid(self.init(text).log_odds)

    def opposite(self) -> "ValueGuide":
        """Returns the guide that steers away."""
        return self.replace(weights=-self.weights, bias=-jnp.asarray(self.bias), evidence=-self.evidence)


def value_features(
    hidden: Float[Array, "rows positions width"], present: Bool[Array, "rows positions"]
) -> Float[Array, "rows positions 2 width"]:
    """Returns what a `ValueGuide` reads after each position."""
    places = jnp.arange(hidden.shape[1], dtype=jnp.float32)
    shares = jnp.where(present[:, None], jnp.tril(MEMORY ** (places[:, None] - places[None]).clip(min=0))[None], 0)
    means = einsum("bts,bsd->btd", shares / shares.sum(axis=2, keepdims=True).clip(min=1), hidden)
    return jnp.stack([hidden, means], axis=2)
