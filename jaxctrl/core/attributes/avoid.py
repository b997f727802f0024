"""Steering away from an attribute."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text

_MOST_CERTAIN = -1e-6


class Avoid(Attribute):
    """Has the likelihood 1 - p. Unlike a negative weight, that gains nothing once the attribute is gone."""

    attribute: Attribute

    @property
    def is_lexical(self) -> bool:
        return self.attribute.is_lexical

    def init(self, text: Text) -> Any:
        return self.attribute.init(text)

    def advance(self, state: Any, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> Any:
        return self.attribute.advance(state, token, hidden)

    def log_likelihood(self, state: Any, prediction: Prediction) -> Float[Array, "rows"]:
        return _complement(self.attribute.log_likelihood(state, prediction))

    def score(self, text: Text) -> Float[Array, "rows"]:
        return _complement(self.attribute.score(text))

    def token_weights(self, state: Any, candidates: Candidates) -> Float[Array, "rows candidates"]:
        """A bag's weights are boosts, which are inverted; any other's are probabilities."""
        weights = self.attribute.token_weights(state, candidates)
        return -weights if self.is_lexical else _complement(weights)


def _complement(log_probability: Array) -> Array:
    # Shifted, not clipped, so that a certain attribute still has a gradient.
    return jnp.log(-jnp.expm1(jnp.minimum(log_probability, 0) + _MOST_CERTAIN))
