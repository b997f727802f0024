"""Weighted decoding, the baseline of Dathathri et al. 2020, section S7.3."""

import functools

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses
from jaxctrl.core.numerics import arange, per_row
from jaxctrl.errors import require


class Weighted(Method):
    """Multiplies each token's probability by the attribute's weight for it, and leaves the model alone.

    Attributes:
        attribute: What to steer towards. It needs `token_weights`.
        strength: The weights' exponent, which may differ from row to row. The paper's is 1.
        candidates: A head weighs only this many of the likeliest tokens, since each costs a pass through the
            model, and no other is drawn. Bags weigh the whole vocabulary.
    """

    takes_any_cache = True

    attribute: Attribute
    strength: Float[ArrayLike, "#rows"] = 1.0
    candidates: int = struct.field(pytree_node=False, default=10)

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> tuple[Cache, PyTree]:
        require(self.candidates > 0, "Weighted decoding needs at least one candidate.")
        return cache, self.attribute.init(text)

    def step(
        self, model: LanguageModel, state: tuple[Cache, PyTree], token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[tuple[Cache, PyTree], Proposal]:
        hidden, entry = model.step(model.embed(token), state[0])
        cache = state[0].append(entry)
        attribute_state = self.attribute.advance(state[1], token, hidden)
        logits = model.logits(hidden)
        unsteered = jax.nn.log_softmax(logits)
        if self.attribute.is_lexical:
            scores = unsteered
            tokens = jnp.broadcast_to(arange(model.vocab_size), unsteered.shape)
        else:
            scores, tokens = jax.lax.top_k(unsteered, min(self.candidates, model.vocab_size))

        @functools.cache
        def hidden_after() -> Float[Array, "candidates rows width"]:
            return jax.lax.map(lambda candidate: model.step(model.embed(candidate), cache)[0], tokens.T)

        weights = self.attribute.token_weights(
            attribute_state, Candidates(tokens, hidden_after, self.attribute.is_lexical)
        )
        log_probs = jax.nn.log_softmax(scores + per_row(self.strength, weights) * weights)
        if not self.attribute.is_lexical:
            log_probs = jnp.full_like(unsteered, -jnp.inf).at[arange(len(token))[:, None], tokens].set(log_probs)
        attribute_state, log_probs = self.attribute.amend(attribute_state, log_probs, unsteered)
        return (cache, attribute_state), Proposal(log_probs, no_losses(len(token)), unsteered, logits=logits)
