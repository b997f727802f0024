"""What the decoding loop asks of a method."""

from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.errors import LackError


class Proposal(NamedTuple):
    """What a method makes of the next token.

    Attributes:
        log_probs: The distribution to draw it from.
        losses: The loss before each update that shaped that.
        unsteered: The model's own distribution, if the method has it at hand.
        hidden: The hidden state that this came from, if the method `gives_hidden`.
        log_weights: Among several particles, a row's log-weight gains that of the token which it writes.
        logits: The model's raw logits, for the sampler's `logit_penalty`. Without them, that goes by `log_probs`.
    """

    log_probs: Float[Array, "rows vocab"]
    losses: Float[Array, "rows updates"]
    unsteered: Float[Array, "rows vocab"] | None = None
    hidden: Float[Array, "rows width"] | None = None
    log_weights: Float[Array, "rows vocab"] | None = None
    logits: Float[Array, "rows vocab"] | None = None


def no_losses(rows: int) -> Float[Array, "rows 0"]:
    """Returns the losses of a method that makes no updates."""
    return jnp.zeros((rows, 0), jnp.float32)


class Method(struct.PyTreeNode):
    """A way to get each next-token distribution from a model. A subclass is a dataclass and a pytree.

    One that never looks inside its cache, and only steps and appends, can set `takes_any_cache`. It then gets the
    layout that the model is fastest on.
    """

    takes_any_cache: ClassVar[bool] = False

    @property
    def gives_hidden(self) -> bool:
        """Whether its proposals have the unsteered hidden state. That spares a pass to whatever reads it."""
        return False

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> PyTree:
        """Returns the state, given the prompts less their last token and the cache that covers them.

        A state is any pytree whose leaves have the rows as their first axis. By default it is the cache.
        """
        return cache

    def step(
        self, model: LanguageModel, state: PyTree, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[PyTree, Proposal]:
        """Reads the latest token and proposes the next. `index` is how many new tokens each row has so far."""
        raise LackError(f"{type(self).__name__} has no step(model, state, token, index). Add it to the class.")

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        """Returns the method at this multiple of its strength. By default that multiplies a field `strength`."""
        if not hasattr(self, "strength"):
            raise LackError(
                f"{type(self).__name__} has no strength to change. Give it a field `strength`, or scaled(factor)."
            )
        return self.replace(strength=self.strength * factor)


def cache_for(method: Method, cache: AnyCache) -> AnyCache:
    """Returns the cache in a layout that the method takes."""
    return cache if method.takes_any_cache else cache.unstacked()
