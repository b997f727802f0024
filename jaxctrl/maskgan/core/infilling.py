"""An adapted generator as a decoding method, so that its fills take the library's targets and guarantees."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses
from jaxctrl.core.numerics import arange
from jaxctrl.maskgan.core.adapted import Joiner

BLANK_SLOT = -1

_WEIGHT_OF_KEPT_TEXT = 2.0
"""At 1, a stock phrase that does not join the text after it beats a rarer one that does."""


class _State(NamedTuple):
    cache: AnyCache
    slot: Int[Array, "rows"]


class Infilling(Method):
    """Goes through a template from its first blank on. A slot is a token of its text, or a blank's whole word.

    The generator proposes. Particles are weighed back to its likelihood with nothing ahead in view: told what follows,
    it would force that on any beginning, and never pay for a beginning that does not fit.

    Attributes:
        slots: Each one's token, or `BLANK_SLOT`.
        ahead: What the generator reads at each. At the last, that is the label alone.
        begins_word: Whether a token has a space before it.
    """

    takes_any_cache = True

    joiner: Joiner
    slots: Int[Array, "slots"]
    ahead: Float[Array, "slots inner"]
    begins_word: Bool[Array, "vocab"]

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> _State:
        return _State(cache, jnp.zeros(len(text.tokens), jnp.int32))

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[_State, Proposal]:
        last = self._at(state.slot - 1)
        due = self._at(state.slot)
        goes_on_with_word = (state.slot > 0) & (last == BLANK_SLOT) & ~self.begins_word[token] & (token != due)
        slot = state.slot + ((index > 0) & ~goes_on_with_word).astype(jnp.int32)
        hidden, entry = model.step(model.embed(token), state.cache)
        informed, blind = (
            jax.nn.log_softmax(model.logits(self.joiner(hidden, jnp.take(self.ahead, at, axis=0, mode="clip"))))
            for at in (slot, jnp.full_like(slot, len(self.slots) - 1))
        )
        is_kept = arange(model.vocab_size)[None] == self._at(slot)[:, None]
        log_weights = jnp.where(is_kept, _WEIGHT_OF_KEPT_TEXT, 1.0) * blind - informed
        proposal = Proposal(informed, no_losses(len(token)), log_weights=log_weights)
        return _State(state.cache.append(entry), slot), proposal

    def scaled(self, factor: Float[ArrayLike, "#rows"]) -> Self:
        return self

    def _at(self, slot: Int[Array, "rows"]) -> Int[Array, "rows"]:
        return jnp.take(self.slots, slot.clip(min=0), mode="clip")
