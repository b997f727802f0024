"""What steering costs: the KL divergence of a method's distribution from the unsteered model's."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, cache_for
from jaxctrl.core.methods.contrast import OtherPrompts


class Spent(NamedTuple):
    """What each row's text has cost so far, in nats.

    Attributes:
        kl: The sum of the KL of each distribution that it was drawn from, from the unsteered one.
        log_ratio: Of its tokens' probabilities under the two.
        choice: How far scores have favoured it among its particles. Its mean over the chosen bounds their KL.
        guarantee: What a constraint has added: its masks' KL from the method's distribution.
        wanted: What `kl` would be without a budget, along the same tokens.
    """

    kl: Float[Array, "*steps rows"]
    log_ratio: Float[Array, "*steps rows"]
    choice: Float[Array, "*steps rows"]
    guarantee: Float[Array, "*steps rows"]
    wanted: Float[Array, "*steps rows"]

    @classmethod
    def first(cls, rows: int) -> Self:
        """Returns the costs before any token."""
        return cls(*jnp.zeros((len(cls._fields), rows), jnp.float32))

    def plus(self, is_charged: Bool[Array, "rows"], **costs: ArrayLike) -> Self:
        """Adds costs, by name, to the rows that are charged."""
        return self._replace(**{name: getattr(self, name) + jnp.where(is_charged, costs[name], 0.0) for name in costs})


class WithUnsteered(Method):
    """Proposes as `method` does, and takes one more pass for the proposal's `unsteered` distribution."""

    takes_any_cache = True

    method: Method
    unsteered: OtherPrompts

    @property
    def gives_hidden(self) -> bool:
        return self.method.gives_hidden

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> tuple[PyTree, PyTree]:
        inner = self.method.init(model, text, cache_for(self.method, cache))
        return inner, self.unsteered.init(model, cache.capacity)

    def step(
        self, model: LanguageModel, state: tuple[PyTree, PyTree], token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[tuple[PyTree, PyTree], Proposal]:
        inner, proposal = self.method.step(model, state[0], token, index)
        reading, unsteered = self.unsteered.read_on(model, state[1], token, index)
        return (inner, reading), proposal._replace(unsteered=unsteered)


def log_ratios_of(
    log_probs: Float[Array, "rows choices"], reference: Float[Array, "rows choices"]
) -> Float[Array, "rows choices"]:
    """Returns each token's log-ratio. `log_probs` need not be normalised, and equal rows give exactly 0."""
    is_same = (log_probs == reference).all(axis=-1, keepdims=True)
    return jnp.where(is_same, 0.0, jax.nn.log_softmax(log_probs) - reference)


def kl_of(log_ratios: Float[Array, "rows choices"], reference: Float[Array, "rows choices"]) -> Float[Array, "rows"]:
    """Returns the KL from a reference of the distribution with these log-ratios."""
    return jnp.sum(jnp.exp(reference + log_ratios) * log_ratios, axis=-1, where=jnp.isfinite(log_ratios))
