"""Drawing a token from a distribution."""

import functools

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from jaxctrl.core.numerics import per_row

_LEAST_ALLOWED = -1e30
"""So that an allowed token is drawn even where the method proposes none of them."""


class Sampler(struct.PyTreeNode):
    """Applies, in order, the repetition penalty, the temperature, top-k and top-p.

    All fields but `top_k` are traced, and may hold one value for each row.

    Attributes:
        temperature: Divides the log-probabilities; 0 is greedy.
        top_k: Keeps this many tokens; 0 for all.
        top_p: Keeps the fewest tokens that hold this much probability. None spares a sort.
        repetition_penalty: Multiplies the log-probability of every token that the text already has.
        stop_tokens: Each ends a row, is not part of its text, and is never penalised. By default none does.
        length: Ends a row after this many new tokens. None leaves that to the loop.
        allowed: No other token is drawn. None allows all.
    """

    temperature: Float[ArrayLike, "#rows"] = 1.0
    top_k: int = struct.field(pytree_node=False, default=10)
    top_p: Float[ArrayLike, "#rows"] | None = None
    repetition_penalty: Float[ArrayLike, "#rows"] = 1.0
    stop_tokens: tuple[Int[ArrayLike, "#rows"], ...] = ()
    length: Int[ArrayLike, "#rows"] | None = None
    allowed: Bool[ArrayLike, "#rows vocab"] | None = None

    def stops(self, tokens: Int[Array, "#rows ..."]) -> Bool[Array, "#rows ..."]:
        matches = (tokens == per_row(stop, tokens) for stop in self.stop_tokens)
        return functools.reduce(jnp.logical_or, matches, jnp.zeros(tokens.shape, bool))

    def draw(
        self, keys: Key[Array, "rows"], log_probs: Float[Array, "rows vocab"], seen: Bool[Array, "rows vocab"]
    ) -> Int[Array, "rows"]:
        vocab_size = log_probs.shape[1]
        penalised = seen & ~self.stops(jnp.arange(vocab_size)[None])
        scores = jnp.where(penalised, log_probs * per_row(self.repetition_penalty, log_probs), log_probs)
        if self.allowed is not None:
            scores = jnp.where(self.allowed, jnp.maximum(scores, _LEAST_ALLOWED), -jnp.inf)
        if self.top_k == 0 and self.top_p is None:
            candidates = jnp.broadcast_to(jnp.arange(vocab_size), scores.shape)
        else:
            scores, candidates = jax.lax.top_k(scores, min(self.top_k or vocab_size, vocab_size))
        temperature = per_row(self.temperature, scores)
        scores = (scores - scores.max(axis=-1, keepdims=True)) / jnp.where(temperature > 0, temperature, 1)
        if self.top_p is not None:
            probs = jax.nn.softmax(scores)
            scores = jnp.where(probs.cumsum(axis=-1) - probs < per_row(self.top_p, scores), scores, -jnp.inf)
        noise = jax.vmap(lambda key: jax.random.gumbel(key, scores.shape[1:]))(keys)
        choice = jnp.argmax(jnp.where(temperature > 0, scores + noise, scores), axis=-1, keepdims=True)
        return jnp.take_along_axis(candidates, choice, axis=-1)[:, 0]
