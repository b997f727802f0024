"""The tokens that a step steers among: all of them, or as an approximation a few."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import arange

_IMPOSSIBLE = -1e4
"""A log-probability whose exponential is 0, but which keeps sums and gradients finite."""


class Shortlist(NamedTuple):
    """The `tokens` that a loss looks at, or None for all. `unsteered` is normalised over them."""

    tokens: Int[Array, "rows size"] | None
    unsteered: Float[Array, "rows size"]
    vocab_size: int

    @classmethod
    def choose(
        cls, size: int, unsteered: Float[Array, "rows vocab"], likelihood: Callable[[Array], Float[Array, "rows"]]
    ) -> Self:
        """Ranks tokens by their probability, plus their part in the likelihood: for a bag, their share of it."""
        vocab_size = unsteered.shape[1]
        if not 0 < size < vocab_size:
            return cls(None, unsteered, vocab_size)
        part = jax.grad(lambda log_probs: likelihood(log_probs).sum())(unsteered)
        _, tokens = jax.lax.top_k(jnp.exp(unsteered) + jnp.abs(part), size)
        return cls(tokens, jax.nn.log_softmax(jnp.take_along_axis(unsteered, tokens, axis=-1)), vocab_size)

    def log_probs(self, model: LanguageModel, hidden: Float[Array, "rows width"]) -> Float[Array, "rows size"]:
        """Returns the distribution over the shortlist after a hidden state."""
        return jax.nn.log_softmax(model.logits(hidden) if self.tokens is None else model.logits_of(hidden, self.tokens))

    def spread(self, log_probs: Float[Array, "rows size"]) -> Float[Array, "rows vocab"]:
        """Turns a distribution over the shortlist into one over the vocabulary."""
        if self.tokens is None:
            return log_probs
        rows = arange(len(log_probs))[:, None]
        nothing = jnp.full((len(rows), self.vocab_size), _IMPOSSIBLE, jnp.float32)
        return nothing.at[rows, self.tokens].set(log_probs, unique_indices=True)
