"""What the decoding loop asks of a method."""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.errors import LackError


class Proposal(NamedTuple):
    """The distribution to draw the next token from, and the loss before each update that shaped it.

    A method that has the model's own distribution at hand passes it on as `unsteered`. One that `gives_hidden` also
    passes on the `hidden` state that this came from. Among several particles, a row's log-weight gains the
    `log_weights` of the token that it writes.
    """

    log_probs: Float[Array, "rows vocab"]
    losses: Float[Array, "rows updates"]
    unsteered: Float[Array, "rows vocab"] | None = None
    hidden: Float[Array, "rows width"] | None = None
    log_weights: Float[Array, "rows vocab"] | None = None


def no_losses(rows: int) -> Float[Array, "rows 0"]:
    """Those of a method that makes no updates."""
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

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> Any:
        """Returns the state, given the prompts less their last token and the cache that covers them.

        A state is any pytree whose leaves have the rows as their first axis. By default it is the cache.
        """
        return cache

    def step(
        self, model: LanguageModel, state: Any, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Any, Proposal]:
        """Reads the latest token and proposes the next. `index` is how many new tokens each row has so far."""
        raise LackError(f"{type(self).__name__} has no step(model, state, token, index). Add it to the class.")

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        """The method at this multiple of its strength. By default that multiplies a field named `strength`."""
        if not hasattr(self, "strength"):
            raise LackError(
                f"{type(self).__name__} has no strength to change. Give it a field `strength`, or scaled(factor)."
            )
        return self.replace(strength=self.strength * factor)


def cache_for(method: Method, cache: Any) -> Any:
    """The cache in a layout that the method takes."""
    return cache if method.takes_any_cache else cache.unstacked()
