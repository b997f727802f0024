"""Steering by a fixed direction in the residual stream, at the price of plain sampling."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.attributes.contract import Attribute, Prediction, Text
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal, no_losses
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import arange
from jaxctrl.errors import require

Direction = Float[Array, "layers width"]


class Vector(Method):
    """Adds `strength` times `direction` at the input of each layer, from the prompt's last token on.

    `jaxctrl.steering_vector` makes the one that `generate` uses.

    Attributes:
        direction: With a first axis for the rows, each has its own.
        strength: A negative one steers away.
    """

    takes_any_cache = True

    direction: Float[ArrayLike, "*rows layers width"]
    strength: Float[ArrayLike, "#rows"] = 1.0

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> Cache:
        shape = (model.depth, model.width)
        own = jnp.shape(self.direction)
        require(own[-2:] == shape, f"The direction has shape {own}, not {shape}.")
        return cache

    def step(
        self, model: LanguageModel, state: Cache, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Cache, Proposal]:
        cache, logits, _ = _read(model, state, token, self._offset(model, len(token)))
        return cache, Proposal(jax.nn.log_softmax(logits), no_losses(len(token)), logits=logits)

    def _offset(self, model: LanguageModel, rows: int) -> Float[Array, "layers rows width"]:
        directions = jnp.reshape(self.direction, (-1, model.depth, model.width)).swapaxes(0, 1)
        return directions * jnp.broadcast_to(self.strength, (rows,))[None, :, None]


class PairedVector(Vector):
    """Also reads each text without the vector, for the proposal's `unsteered`. The two share one pass over the weights.

    Each leaf of its cache has the pair as its second axis.
    """

    @property
    def gives_hidden(self) -> bool:
        return True

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> Cache:
        return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf], axis=1), super().init(model, text, cache))

    def step(
        self, model: LanguageModel, state: Cache, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[Cache, Proposal]:
        rows = len(token)
        offset = self._offset(model, len(token))
        offsets = jnp.stack([offset, jnp.zeros_like(offset)], axis=2).reshape(model.depth, 2 * rows, model.width)
        doubled = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), state)
        cache, logits, hidden = jax.tree.map(
            lambda leaf: leaf.reshape(rows, 2, *leaf.shape[1:]), _read(model, doubled, token.repeat(2), offsets)
        )
        log_probs = jax.nn.log_softmax(logits)
        return cache, Proposal(
            log_probs[:, 0], no_losses(rows), unsteered=log_probs[:, 1], hidden=hidden[:, 1], logits=logits[:, 0]
        )


def _read(
    model: LanguageModel, cache: Cache, token: Int[Array, "rows"], offset: Float[Array, "layers rows width"]
) -> tuple[Cache, Float[Array, "rows vocab"], Float[Array, "rows width"]]:
    hidden, entry = model.step(model.embed(token), cache, offset)
    return cache.append(entry), model.logits(hidden), hidden


def gradient_direction(model: LanguageModel, attribute: Attribute, tokens: Int[Array, "rows positions"]) -> Direction:
    """Finds the offset that most raises an attribute, as long in each layer as its stream.

    Args:
        model: The model to steer.
        attribute: It needs `log_likelihood`.
        tokens: Ordinary texts, with no padding and at least three tokens. The last stands in for a look-ahead.
    """
    rows, positions = tokens.shape
    context = arange(positions)[None].repeat(rows, axis=0) < positions - 2

    def likelihood(offset: Direction) -> tuple[Array, tuple[Array, ...]]:
        hidden, _, streams = model.prefill(tokens, jnp.broadcast_to(offset[:, None], (model.depth, rows, model.width)))
        state = attribute.init(Text(tokens, hidden, context, jnp.zeros_like(context)))
        state = attribute.advance(state, tokens[:, -2], hidden[:, -2])
        prediction = Prediction(jax.nn.log_softmax(model.logits(hidden[:, -2])), hidden[:, -2], lambda: hidden[:, -1:])
        return attribute.log_likelihood(state, prediction).mean(), streams

    gradient, streams = jax.grad(likelihood, has_aux=True)(jnp.zeros((model.depth, model.width), jnp.float32))
    # The first position is left out, since its stream is many times longer than any other.
    lengths = jnp.stack([jnp.linalg.norm(stream[:, 1:], axis=-1).mean() for stream in streams])
    return gradient * (lengths / (jnp.linalg.norm(gradient, axis=-1) + TINY))[:, None]
