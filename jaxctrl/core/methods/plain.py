"""The model's own distribution."""

from typing import Self

import jax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses


class Plain(Method):
    """Proposes the model's own distribution, with no steering."""

    takes_any_cache = True

    @property
    def gives_hidden(self) -> bool:
        return True

    def step(
        self, model: LanguageModel, state: Cache, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Cache, Proposal]:
        hidden, entry = model.step(model.embed(token), state)
        logits = model.logits(hidden)
        log_probs = jax.nn.log_softmax(logits)
        return state.append(entry), Proposal(log_probs, no_losses(len(token)), log_probs, hidden, logits=logits)

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        return self
