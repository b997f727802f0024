"""The model's own distribution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal


class Plain(Method):
    """No steering."""

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> Cache:
        return cache

    def step(
        self, model: LanguageModel, state: Cache, token: Int[Array, "rows"], index: Int[Array, ""]
    ) -> tuple[Cache, Proposal]:
        hidden, entry = model.step(model.embed(token), state)
        return state.append(entry), Proposal(jax.nn.log_softmax(model.logits(hidden)), jnp.zeros((len(token), 0)))
