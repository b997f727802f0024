"""The model's own distribution."""

from typing import Self

import jax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses


class Plain(Method):
    """No steering."""

    takes_any_cache = True

    @property
    def gives_hidden(self) -> bool:
        return True

    def step(
        self, model: LanguageModel, state: Cache, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Cache, Proposal]:
        hidden, entry = model.step(model.embed(token), state)
        log_probs = jax.nn.log_softmax(model.logits(hidden))
        return state.append(entry), Proposal(log_probs, no_losses(len(token)), log_probs, hidden)

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        return self
