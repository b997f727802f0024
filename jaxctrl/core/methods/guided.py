"""Reweighs the model's own candidates by guides."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, cache_for
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.core.methods.hidden_states import own_cache, unsteered_hidden
from jaxctrl.core.methods.plain import Plain
from jaxctrl.core.numerics import arange, per_row
from jaxctrl.errors import JaxctrlError, require

_CONTRAST_GAIN = 2.0
_CUT = 6.0
"""What a token that is no candidate loses at a strength of 1. A required word must stay possible."""


class _State(NamedTuple):
    inner: PyTree
    attribute: PyTree
    cache: AnyCache
    like: PyTree
    unlike: PyTree


class Guided(Method):
    """Adds `strength` times the guides' log-weights to what `method` proposes.

    Only the likeliest tokens can gain, and the others are all but ruled out, which keeps the text fluent.

    Attributes:
        attribute: One whose `token_weights` take no pass for a candidate, such as `load_guide(...).attribute(label)`.
        strength: It may differ from row to row. `scaled` changes the inner method's too.
        method: What proposes: by default the model itself.
        candidates: How many tokens can gain; 0 for all.
        like: With `unlike`, how `generate` passes its options of those names, and its experts. Leave them out.
        described: The tokens that a model would copy from the text of `like`. They gain nothing from the contrast.
        eases: The change that `method` makes is multiplied by the attribute's `need`.
    """

    takes_any_cache = True

    attribute: Attribute | None
    strength: Float[ArrayLike, "#rows"] = 1.0
    method: Method = struct.field(default_factory=Plain)
    candidates: int = struct.field(pytree_node=False, default=100)
    like: OtherPrompts | None = None
    unlike: OtherPrompts | None = None
    described: Bool[ArrayLike, "#rows vocab"] | None = None
    eases: bool = struct.field(pytree_node=False, default=False)

    @property
    def gives_hidden(self) -> bool:
        return self.method.gives_hidden

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> _State:
        require(self.candidates >= 0, "A guide takes no negative number of candidates. Use 0 for all.")
        return _State(
            self.method.init(model, text, cache_for(self.method, cache)),
            None if self.attribute is None else self.attribute.init(text),
            own_cache(self.attribute, self.method, cache),
            *(None if prompts is None else prompts.init(model, cache.capacity) for prompts in (self.like, self.unlike)),
        )

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_State, Proposal]:
        inner, proposal = self.method.step(model, state.inner, token, index)
        own = proposal.log_probs
        evidence = state.attribute
        cache, hidden = unsteered_hidden(model, state.cache, proposal, token)
        if self.attribute is not None:
            evidence = self.attribute.advance(evidence, token, hidden)
            if self.eases and (unsteered := proposal.unsteered) is not None:
                own = jax.nn.log_softmax(unsteered + per_row(self.attribute.need(evidence), own) * (own - unsteered))
        (like, wanted), (unlike, unwanted) = (
            (None, own) if side is None else side.read_on(model, reading, token, index)
            for side, reading in ((self.like, state.like), (self.unlike, state.unlike))
        )
        weights = jnp.zeros_like(own) if like is unlike else _CONTRAST_GAIN * (wanted - unwanted)
        if self.described is not None:
            weights = jnp.where(self.described, jnp.minimum(weights, _mean(own, weights)), weights)
            wanted = jnp.where(self.described, own, wanted)
        if self.attribute is not None:
            every_token = jnp.broadcast_to(arange(model.vocab_size), own.shape)
            weights += self.attribute.token_weights(evidence, Candidates(every_token, _no_hidden_states, True))
        strength = per_row(self.strength, own)
        gains = strength * (weights - _mean(own, weights))
        if 0 < self.candidates < model.vocab_size:
            has_expert = self.like is not None and self.like.model is not None
            may_gain = self._may_gain(own if has_expert else jnp.maximum(own, wanted))
            gains = jnp.where(may_gain, gains, jnp.minimum(gains, 0) - _CUT * abs(strength))
        log_probs = jax.nn.log_softmax(own + gains)
        if self.attribute is not None:
            evidence, log_probs = self.attribute.amend(evidence, log_probs, own)
        return _State(inner, evidence, cache, like, unlike), proposal._replace(log_probs=log_probs)

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        return self.replace(strength=self.strength * factor, method=self.method.scaled(factor))

    def _may_gain(self, log_probs: Float[Array, "rows vocab"]) -> Bool[Array, "rows vocab"]:
        tokens = jax.lax.top_k(log_probs, self.candidates)[1]
        return jnp.zeros(log_probs.shape, bool).at[arange(len(tokens))[:, None], tokens].set(True)


def _mean(log_probs: Float[Array, "rows vocab"], values: Float[Array, "rows vocab"]) -> Float[Array, "rows 1"]:
    return jnp.sum(jnp.exp(log_probs) * values, axis=-1, keepdims=True)


def _no_hidden_states() -> Array:
    raise JaxctrlError("A guide rates every token at once, so it cannot read each one. Use Weighted for a head.")
