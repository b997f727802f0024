"""CTRL's penalised sampling (Keskar et al. 2019), as transformers has it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.attributes.guide import used_tokens
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses
from jaxctrl.core.numerics import arange, per_row


class _State(NamedTuple):
    cache: Any
    used: Bool[Array, "rows vocab"]


class Penalised(Method):
    """Once for each token that the text has, divides a positive logit by `penalty` and multiplies a negative one.

    Unlike the sampler's penalty, its effect depends on where a model's logits lie.
    """

    takes_any_cache = True

    penalty: Float[ArrayLike, "#rows"]

    def init(self, model: LanguageModel, text: Text, cache: Any) -> _State:
        return _State(cache, used_tokens(text, model.vocab_size))

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_State, Proposal]:
        hidden, entry = model.step(model.embed(token), state.cache)
        logits = model.logits(hidden)
        used = state.used.at[arange(len(token)), token].set(True)
        penalty = per_row(self.penalty, logits)
        penalised = jnp.where(used, jnp.where(logits > 0, logits / penalty, logits * penalty), logits)
        proposal = Proposal(jax.nn.log_softmax(penalised), no_losses(len(token)), jax.nn.log_softmax(logits))
        return _State(state.cache.append(entry), used), proposal

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        return self
