"""Several attributes at once."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.attributes.contract import Attribute, Prediction, Text


class WeightedSum(Attribute):
    """Adds log-likelihoods, each times a weight that is a scalar or has one value for each row."""

    attributes: tuple[Attribute, ...]
    weights: tuple[Float[ArrayLike, "#rows"], ...]

    def init(self, text: Text) -> tuple[Any, ...]:
        return tuple(attribute.init(text) for attribute in self.attributes)

    def advance(
        self, state: tuple[Any, ...], token: Int[Array, "rows"], hidden: Float[Array, "rows width"]
    ) -> tuple[Any, ...]:
        pairs = zip(self.attributes, state, strict=True)
        return tuple(attribute.advance(part, token, hidden) for attribute, part in pairs)

    def log_likelihood(self, state: tuple[Any, ...], prediction: Prediction) -> Float[Array, "rows"]:
        pairs = zip(self.attributes, state, strict=True)
        return self._total(attribute.log_likelihood(part, prediction) for attribute, part in pairs)

    def score(self, text: Text) -> Float[Array, "rows"]:
        return self._total(attribute.score(text) for attribute in self.attributes)

    def _total(self, terms: Iterable[Float[Array, "rows"]]) -> Float[Array, "rows"]:
        return jnp.stack([term * weight for term, weight in zip(terms, self.weights, strict=True)]).sum(axis=0)
