"""A method from a plain function, like a logits processor of transformers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.core.methods.plain import Plain
from jaxctrl.core.numerics import arange, per_row
from jaxctrl.errors import require

NO_TOKEN = -1

ProposalFn = Callable[[Int[Array, "rows positions"], Float[Array, "rows vocab"]], Float[Array, "rows vocab"]]


class _State(NamedTuple):
    cache: AnyCache
    tokens: Int[Array, "rows positions"]


class ByFunction(Method):
    """Proposes `function(tokens, log_probs)`. `generate` and `decode` wrap a bare function in this.

    Attributes:
        function: Static. It gets the texts so far, with their prompts, and the model's log-probabilities for the next
            token. The texts are padded on the left with -1, so `tokens[:, -1]` is the latest. What it returns need
            not be normalised, and minus infinity rules a token out.
        strength: Multiplies the change that it makes. At any strength but 0, a token stays ruled out.
    """

    takes_any_cache = True

    function: ProposalFn = struct.field(pytree_node=False)
    strength: Float[ArrayLike, "#rows"] = 1.0

    @property
    def gives_hidden(self) -> bool:
        return True

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> _State:
        places = (
            arange(cache.capacity)[None] - cache.capacity + text.present.sum(axis=1, keepdims=True, dtype=jnp.int32)
        )
        tokens = jnp.take_along_axis(text.tokens, places.clip(min=0), axis=1)
        return _State(cache, jnp.where(places < 0, NO_TOKEN, tokens))

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_State, Proposal]:
        cache, plain = Plain().step(model, state.cache, token, index)
        tokens = jnp.concatenate([state.tokens[:, 1:], token[:, None]], axis=1)
        changed = self.function(tokens, plain.log_probs)
        require(
            getattr(changed, "shape", None) == plain.log_probs.shape,
            f"A method that is a function must return an array of the shape of its log_probs, {plain.log_probs.shape}.",
        )
        strength = per_row(self.strength, changed)
        is_ruled_out = jnp.isneginf(changed)
        scores = plain.log_probs + strength * jnp.where(is_ruled_out, 0.0, changed - plain.log_probs)
        log_probs = jax.nn.log_softmax(jnp.where(is_ruled_out & (strength != 0), -jnp.inf, scores))
        return _State(cache, tokens), plain._replace(log_probs=log_probs)


def as_method(given: Method | ProposalFn) -> Method:
    """Wraps a function, and leaves a method as it is."""
    return given if isinstance(given, Method) else ByFunction(given)
