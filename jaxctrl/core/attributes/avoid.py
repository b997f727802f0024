"""Steering away from an attribute."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text

_MOST_CERTAIN = -1e-6


class Avoid(Attribute):
    """Has the likelihood 1 - p. Unlike a negative weight, that gains nothing once the attribute is gone."""

    attribute: Attribute

    @property
    def is_lexical(self) -> bool:
        return self.attribute.is_lexical

    def init(self, text: Text) -> PyTree:
        return self.attribute.init(text)

    def advance(self, state: PyTree, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> PyTree:
        return self.attribute.advance(state, token, hidden)

    def log_likelihood(self, state: PyTree, prediction: Prediction) -> Float[Array, "rows"]:
        return _complement(self.attribute.log_likelihood(state, prediction))

    def score(self, text: Text) -> Float[Array, "rows"]:
        return _complement(self.attribute.score(text))

    def token_weights(self, state: PyTree, candidates: Candidates) -> Float[Array, "rows candidates"]:
        """Inverts a bag's weights, which are boosts. Any other's are probabilities, and it takes the rest."""
        weights = self.attribute.token_weights(state, candidates)
        return -weights if self.is_lexical else _complement(weights)


def _complement(log_probability: Array) -> Array:
    # Shifted, not clipped, so that a certain attribute still has a gradient.
    return jnp.log(-jnp.expm1(jnp.minimum(log_probability, 0) + _MOST_CERTAIN))
