"""A classifier of unfinished texts that rates every next token at once, after FUDGE (Yang and Klein 2021)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxctrl.core.attributes.contract import Attribute, Candidates, Text
from jaxctrl.core.numerics import arange

MEMORY = 0.97
"""What is left of a token's evidence one token later. So a long text goes on being steered."""


class _Evidence(NamedTuple):
    log_odds: Float[Array, "rows"]
    used: Bool[Array, "rows vocab"]


class TokenGuide(Attribute):
    """A guide that takes each token as evidence. The surer a text is to have the attribute, the less it steers.

    Attributes:
        evidence: What a token adds to the log-odds. Writing it again adds nothing in favour.
        bias: The log-odds of an empty text.
        gain: The exponent of a token's weight at a strength of 1.
    """

    evidence: Float[Array, "vocab"]
    bias: Float[ArrayLike, ""]
    gain: Float[ArrayLike, ""]

    @property
    def is_lexical(self) -> bool:
        return True

    def init(self, text: Text) -> _Evidence:
        log_odds = jnp.sum(self.evidence[text.tokens] * faded(text.present), axis=1)
        return _Evidence(log_odds, used_tokens(text, len(self.evidence)))

    def advance(self, state: _Evidence, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> _Evidence:
        place = arange(len(token)), token
        log_odds = MEMORY * state.log_odds + added_evidence(self.evidence[token], state.used[place])
        return _Evidence(log_odds, state.used.at[place].set(True))

    def token_weights(self, state: _Evidence, candidates: Candidates) -> Float[Array, "rows candidates"]:
        added = added_evidence(candidates.pick(self.evidence[None]), candidates.pick(state.used))
        return jnp.asarray(self.gain) * jax.nn.log_sigmoid(self.bias + state.log_odds[:, None] + added)

    def score(self, text: Text) -> Float[Array, "rows"]:
        return jax.nn.log_sigmoid(
            self.bias + jnp.where(used_tokens(text, len(self.evidence)), self.evidence[None], 0).sum(axis=1)
        )

    def opposite(self) -> "TokenGuide":
        """Returns the guide that steers away."""
        return self.replace(evidence=-self.evidence, bias=-jnp.asarray(self.bias))


def faded(present: Bool[Array, "rows positions"]) -> Float[Array, "rows positions"]:
    """Returns how much each position counts after the last."""
    ages = (present.sum(axis=1, keepdims=True) - present.cumsum(axis=1)).astype(jnp.float32)
    return jnp.where(present, jnp.where(ages == 0, 1.0, MEMORY**ages), 0.0)


def used_tokens(text: Text, vocab_size: int) -> Bool[Array, "rows vocab"]:
    """Marks the tokens that each text has."""
    rows = arange(len(text.tokens))[:, None]
    return jnp.zeros((len(rows), vocab_size), bool).at[rows, text.tokens].max(text.present)


def added_evidence(evidence: Float[Array, "*shape"], is_used: Array) -> Array:
    """Returns what each token would add. One that the text has already can only count against it."""
    return jnp.where(is_used, jnp.minimum(evidence, 0), evidence)
