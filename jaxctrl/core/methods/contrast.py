"""The same text after other prompts, as in PREADD (Pei et al. 2023), or under other models, as in DExperts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.numerics import arange
from jaxctrl.errors import require


def second_cache(model: LanguageModel, token_ids: Int[ArrayLike, "positions"], cache: AnyCache) -> AnyCache:
    """Reads another prompt, for a method's `init`. Step it with the same tokens as the method's own cache.

    Args:
        model: It reads the prompt.
        token_ids: They stand in for all of each row's prompt but its last token, which the first step reads.
        cache: What `init` was given. The new one has its rows and its layout, and room for as many tokens.
    """
    tokens = jnp.asarray(token_ids, jnp.int32)
    require(tokens.ndim == 1 and tokens.size, "second_cache takes one list of token ids, such as model.encode(text).")
    _, own = model.read(tokens[None], jnp.full(1, len(tokens), jnp.int32))
    own = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(cache.length), *leaf.shape[1:])), own)
    return (own.unstacked() if isinstance(cache, Cache) else own).grown(cache.capacity + len(tokens))


class _Reading(NamedTuple):
    cache: AnyCache
    last_token: Int[Array, "rows"]


class OtherPrompts(NamedTuple):
    """Padded token ids for each row, which only `init` reads. They may have a `model` of their own."""

    tokens: Int[Array, "rows positions"]
    lengths: Int[Array, "rows"]
    model: LanguageModel | None = None

    def init(self, model: LanguageModel, capacity: int) -> _Reading:
        model = self.model or model
        tokens = self.tokens[:, : min(capacity, model.context)]
        cache = model.read(tokens, self.lengths - 1)[1].grown(capacity)
        return _Reading(cache, tokens[arange(len(tokens)), self.lengths - 1])

    def read_on(
        self, model: LanguageModel, state: _Reading, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_Reading, Float[Array, "rows vocab"]]:
        """Reads one more token: at first the end of a row's own prompt, and then whatever is drawn."""
        model = self.model or model
        hidden, entry = model.step(model.embed(jnp.where(index == 0, state.last_token, token)), state.cache)
        return state._replace(cache=state.cache.append(entry)), jax.nn.log_softmax(model.logits(hidden))
