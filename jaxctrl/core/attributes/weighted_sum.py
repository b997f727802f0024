"""Several attributes at once."""

from collections.abc import Iterable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.numerics import arange, per_row


class WeightedSum(Attribute):
    """Adds log-likelihoods, each times a weight that is a scalar or has one value for each row."""

    attributes: tuple[Attribute, ...]
    weights: tuple[Float[ArrayLike, "#rows"], ...]

    @property
    def is_lexical(self) -> bool:
        return all(attribute.is_lexical for attribute in self.attributes)

    def init(self, text: Text) -> tuple[PyTree, ...]:
        return tuple(attribute.init(text) for attribute in self.attributes)

    def advance(
        self, state: tuple[PyTree, ...], token: Int[Array, "rows"], hidden: Float[Array, "rows width"]
    ) -> tuple[PyTree, ...]:
        pairs = zip(self.attributes, state, strict=True)
        return tuple(attribute.advance(part, token, hidden) for attribute, part in pairs)

    def log_likelihood(self, state: tuple[PyTree, ...], prediction: Prediction) -> Float[Array, "rows"]:
        pairs = zip(self.attributes, state, strict=True)
        return self._total(attribute.log_likelihood(part, prediction) for attribute, part in pairs)

    def score(self, text: Text) -> Float[Array, "rows"]:
        return self._total(attribute.score(text) for attribute in self.attributes)

    def token_weights(self, state: tuple[PyTree, ...], candidates: Candidates) -> Float[Array, "rows candidates"]:
        pairs = zip(self.attributes, state, strict=True)
        return self._total(attribute.token_weights(part, candidates) for attribute, part in pairs)

    def need(self, state: tuple[PyTree, ...]) -> Float[Array, "#rows"]:
        needs = (attribute.need(part) for attribute, part in zip(self.attributes, state, strict=True))
        return jnp.stack(jnp.broadcast_arrays(*needs)).max(axis=0)

    def amend(
        self, state: tuple[PyTree, ...], log_probs: Float[Array, "rows vocab"], unsteered: Float[Array, "rows vocab"]
    ) -> tuple[tuple[PyTree, ...], Float[Array, "rows vocab"]]:
        parts = []
        for attribute, part in zip(self.attributes, state, strict=True):
            part, log_probs = attribute.amend(part, log_probs, unsteered)
            parts.append(part)
        return tuple(parts), log_probs

    def _total(self, terms: Iterable[Float[Array, "rows ..."]]) -> Float[Array, "rows ..."]:
        pairs = zip(terms, self.weights, strict=True)
        return jnp.stack([term * per_row(weight, term) for term, weight in pairs]).sum(axis=0)


class OfReply(WeightedSum):
    """A sum whose attributes see nothing of the prompt but its last token."""

    def init(self, text: Text) -> tuple[PyTree, ...]:
        return super().init(text._replace(present=text.generated))

    def score(self, text: Text) -> Float[Array, "rows"]:
        last = jnp.sum(text.present & ~text.generated, axis=1, keepdims=True) - 1
        return super().score(text._replace(present=text.present & (arange(text.tokens.shape[1])[None] >= last)))
