"""A topic, given as a bag of words (Dathathri et al. 2020, section 4.2)."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.numerics import arange
from jaxctrl.errors import require

WEIGHTED_BOOST = 10.0
"""The paper's weighted decoding multiplies a bag word's probability by one plus this."""


class BagOfWords(Attribute):
    """How often each token is in the bag. All bags of one vocabulary have the same shape."""

    counts: Float[Array, "vocab"]

    @classmethod
    def from_tokens(cls, token_ids: Sequence[int], vocab_size: int) -> Self:
        """Makes a bag of `tokens` for a vocabulary of `vocab_size`. One that is listed twice counts twice."""
        require(len(token_ids) > 0, "A bag of words needs at least one token.")
        require(
            0 <= min(token_ids) <= max(token_ids) < vocab_size,
            f"The token ids of a bag must be from 0 to {vocab_size - 1}.",
        )
        return cls(jnp.asarray(np.bincount(token_ids, minlength=vocab_size).astype(np.float32)))

    @property
    def is_lexical(self) -> bool:
        return True

    def log_likelihood(self, state: PyTree, prediction: Prediction) -> Float[Array, "rows"]:
        return jax.nn.logsumexp(prediction.log_probs + jnp.log(self._counts(state)), axis=-1)

    def token_weights(self, state: PyTree, candidates: Candidates) -> Float[Array, "rows candidates"]:
        counts = candidates.pick(self._counts(state))
        return jnp.broadcast_to(jnp.log1p(WEIGHTED_BOOST * jnp.minimum(counts, 1)), candidates.tokens.shape)

    def score(self, text: Text) -> Float[Array, "rows"]:
        """Returns the log of the smoothed share of the bag that follows the prompt. Repeats gain nothing."""
        found, entries = self._found(text)
        return jnp.log((1 + found) / (1 + entries))

    def _counts(self, state: PyTree) -> Float[Array, "#rows vocab"]:
        return self.counts[None]

    def _found(self, text: Text) -> tuple[Float[Array, "rows"], Float[Array, ""]]:
        """Returns how many distinct entries each text has, and how many there are."""
        rows = arange(len(text.tokens))[:, None]
        used = jnp.zeros((len(rows), len(self.counts)), bool).at[rows, text.tokens].max(text.generated)
        in_bag = self.counts > 0
        return jnp.sum(used & in_bag[None], axis=-1, dtype=jnp.float32), in_bag.sum(dtype=jnp.float32)
