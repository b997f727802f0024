"""What steering costs: the KL divergence of a method's distribution from the unsteered model's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, cache_for
from jaxctrl.core.methods.contrast import OtherPrompts


class Divergence(NamedTuple):
    """What a step cost each row, in nats.

    Attributes:
        kl: Of the proposal from the unsteered distribution; 0 in a row that drew nothing.
        log_ratio: Of the drawn token's probabilities under the two; 0 likewise.
        plain_log_probs: Of the drawn token under the unsteered model.
        choice: What the choice among particles has cost so far, were this row the sample.
    """

    kl: Float[Array, "*steps rows"]
    log_ratio: Float[Array, "*steps rows"]
    plain_log_probs: Float[Array, "*steps rows"]
    choice: Float[Array, "*steps rows"]


class WithUnsteered(Method):
    """Proposes as `method` does, and takes one more pass for the proposal's `unsteered` distribution."""

    takes_any_cache = True

    method: Method
    unsteered: OtherPrompts

    def init(self, model: LanguageModel, text: Text, cache: Any) -> tuple[Any, Any]:
        inner = self.method.init(model, text, cache_for(self.method, cache))
        return inner, self.unsteered.init(model, cache.capacity)

    def step(
        self, model: LanguageModel, state: tuple[Any, Any], token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[tuple[Any, Any], Proposal]:
        inner, proposal = self.method.step(model, state[0], token, index)
        reading, unsteered = self.unsteered.read_on(model, state[1], token, index)
        return (inner, reading), proposal._replace(unsteered=unsteered)


def of_step(
    proposal: Proposal,
    unsteered: Float[Array, "rows vocab"],
    parents: Int[Array, "rows"],
    tokens: Int[Array, "rows"],
    has_drawn: Bool[Array, "rows"],
    choice: Float[Array, "rows"],
) -> Divergence:
    log_probs = jax.nn.log_softmax(proposal.log_probs)  # The sampler lets a user's method leave that undone.
    log_ratios = jnp.where(log_probs > -jnp.inf, log_probs - unsteered, 0.0)
    kl = jnp.sum(jnp.exp(log_probs) * log_ratios, axis=-1)
    kl, log_ratio = (jnp.where(has_drawn, cost, 0.0) for cost in (kl[parents], log_ratios[parents, tokens]))
    return Divergence(kl, log_ratio, unsteered[parents, tokens], choice)
