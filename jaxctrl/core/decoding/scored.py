"""Scores each text as it is written, so that particles can be weighed by an attribute."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, cache_for
from jaxctrl.core.methods.hidden_states import own_cache, unsteered_hidden
from jaxctrl.core.numerics import arange


class ScoredState(NamedTuple):
    """A method's state, and the `score` of the text up to the token that the last step read."""

    inner: PyTree
    cache: AnyCache
    text: Text
    score: Float[Array, "rows"]


class Scored(Method):
    """Proposes as `method` does."""

    takes_any_cache = True

    method: Method
    attribute: Attribute

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> ScoredState:
        def grown(array: Array) -> Array:
            return (
                jnp.zeros((len(array), cache.capacity, *array.shape[2:]), array.dtype)
                .at[:, : array.shape[1]]
                .set(array)
            )

        inner = self.method.init(model, text, cache_for(self.method, cache))
        own = own_cache(self.attribute, self.method, cache)
        return ScoredState(inner, own, jax.tree.map(grown, text), jnp.zeros(len(text.tokens), jnp.float32))

    def step(
        self, model: LanguageModel, state: ScoredState, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[ScoredState, Proposal]:
        inner, proposal = self.method.step(model, state.inner, token, index)
        cache, hidden = unsteered_hidden(model, state.cache, proposal, token)
        place = (arange(len(token)), state.text.present.sum(axis=1))
        text = Text(
            *(array.at[place].set(new) for array, new in zip(state.text, (token, hidden, True, index > 0), strict=True))
        )
        return ScoredState(inner, cache, text, self.attribute.score(text)), proposal
