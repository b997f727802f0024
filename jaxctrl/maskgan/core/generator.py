"""The generator, and filling blanks with it."""

import math
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from jaxctrl.core import platform
from jaxctrl.core.numerics import arange, argmax, einsum, per_row
from jaxctrl.maskgan.core.lstm import DropoutKey, State, dropout_mask, subkey, zero_state
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.seq2seq import Context, Memory, Params, Seq2Seq, Sizes
from jaxctrl.maskgan.core.steered import Steering

ALWAYS_SCORED = 1000


class Generator(nn.Module):
    """Predicts each word from the words before it and, if `reads_context`, from the whole masked text.

    Without `reads_context` it is a left-to-right language model. The output matrix is the embedding.
    """

    sizes: Sizes
    dropout: float = 0.0
    reads_context: bool = True

    # What a `Restricted` generator has as fields.
    banned = cast(tuple[int, ...], ())
    end = cast(int | None, None)
    softmax_stride = cast(int, 1)
    word_dropout = cast(float, 0.0)

    def setup(self) -> None:
        self.trunk = Seq2Seq(self.sizes, self.dropout, self.reads_context)
        self.word_bias = self.param("word_bias", nn.initializers.zeros, (self.sizes.vocab_size,), jnp.float32)

    def __call__(self, window: Window, key: DropoutKey = None) -> Float[Array, "rows length"]:
        """Returns the log-probability of each of the window's tokens, with the ones before it fed back."""
        return self._scored(self.encode(window, key), window.tokens, key)[0]

    def read_on(
        self, window: Window, memory: Memory, key: DropoutKey = None
    ) -> tuple[Float[Array, "rows length"], Memory]:
        """Scores a window that goes on from a `memory`. Returns the log-probabilities, and the memory after it."""
        log_probs, state = self._scored(self.trunk.resumed(self.encode(window, key), memory), window.tokens, key)
        return log_probs, Memory(jax.lax.stop_gradient(state), window.tokens[:, -1])

    def encode(self, window: Window, key: DropoutKey = None) -> Context:
        """Reads the masked text, and returns what the decoder starts from."""
        return self.trunk.encode(window, key)

    def step(
        self, context: Context, previous: Int[Array, "rows"] | None, key: DropoutKey = None
    ) -> tuple[Context, Float[Array, "rows vocab"]]:
        """Reads one word, or the start token for None, and gives the logits of the next."""
        embedding = context.start if previous is None else self.trunk.embeddings(previous)
        outputs, context = self.trunk.decode(context, embedding[:, None], key)
        return context, self._logits(outputs[:, 0])

    def _scored(
        self, context: Context, tokens: Int[Array, "rows length"], key: DropoutKey
    ) -> tuple[Float[Array, "rows length"], State]:
        """Returns the tokens' log-probabilities, and the decoder's state before the last of them."""
        is_read = dropout_mask(subkey(key, 5), self.word_dropout, (*tokens.shape, 1))
        outputs, after = self.trunk.decode(context, self.trunk.delayed(context, tokens) * is_read, key)
        state = cast(State, after.state)
        # Scoring the chosen words apart spares the backward pass a scatter into [rows, length, vocab].
        chosen = jnp.sum(outputs * self.trunk.embeddings(tokens), axis=-1) + jnp.take(self.word_bias, tokens)
        outputs = outputs.reshape(-1, self.sizes.width)
        if key is None or self.softmax_stride == 1:
            return chosen - jax.nn.logsumexp(self._logits(outputs), axis=-1).reshape(chosen.shape), state
        others = self._sampled_others(outputs, tokens.ravel(), jax.random.fold_in(key, 4))
        return jax.nn.log_sigmoid(chosen - others.reshape(chosen.shape)), state

    def _logits(self, outputs: Float[Array, "rows width"]) -> Float[Array, "rows vocab"]:
        bias = jnp.asarray(self.word_bias).at[np.array(self.banned)].set(-jnp.inf) if self.banned else self.word_bias
        return einsum("bw,vw->bv", outputs, self.trunk.embeddings.words) + bias[None]

    def _sampled_others(
        self, outputs: Float[Array, "rows width"], tokens: Int[Array, "rows"], key: Key[Array, ""]
    ) -> Float[Array, "rows"]:
        """Estimates the log-sum-exp of the logits of all words but `tokens`. Ids must go by falling frequency.

        It scores every common word, and one of each `softmax_stride` rare ones, which stands for them all.
        """
        size = self.sizes.vocab_size
        stride = self.softmax_stride
        strata = max(size - ALWAYS_SCORED, 0) // stride
        common = size - strata * stride
        drawn = common + stride * arange(strata) + jax.random.randint(key, (strata,), 0, stride, jnp.int32)
        ids = jnp.concatenate([arange(common), drawn])
        bias = jnp.take(self.word_bias, ids) + math.log(stride) * (ids >= common).astype(jnp.float32)
        logits = einsum("bw,vw->bv", outputs, self.trunk.embeddings(ids)) + bias[None]
        return jax.nn.logsumexp(jnp.where(ids[None] == tokens[:, None], -jnp.inf, logits), axis=-1)


class Restricted(Generator):
    """A generator that never writes the `banned` tokens. Training leaves out what follows a text's `end`.

    With a `softmax_stride` above 1 and a dropout key, its log-probabilities are those of a sampled softmax.
    `word_dropout` hides that share of the words that are fed back, and is for training by likelihood alone.
    """

    banned: tuple[int, ...] = ()
    end: int | None = None
    softmax_stride: int = 1
    word_dropout: float = 0.0


def fill(
    generator: Generator,
    params: Params,
    window: Window,
    keys: Key[Array, "rows"],
    *,
    temperature: Float[ArrayLike, "#rows"] = 1.0,
    banned: Bool[Array, "vocab"] | None = None,
    dropout_key: DropoutKey = None,
    steering: Steering | None = None,
    bias: Float[Array, "#rows vocab"] | None = None,
) -> Int[Array, "rows length"]:
    """Draws a word for each blank. The real word is fed back where one is kept, and the draw where not.

    Args:
        generator: The network.
        params: Its weights.
        window: The texts and their blanks.
        keys: One for each row.
        temperature: Divides the logits.
        banned: The words that are never drawn.
        dropout_key: Turns dropout on, with the masks that this key gives.
        steering: Steers each draw towards a bag of words.
        bias: Is added to the logits.
    """

    def choose(logits: Array, position: Array | int) -> Array:
        logits = logits if bias is None else logits + bias
        logits = logits if banned is None else jnp.where(banned[None], -jnp.inf, logits)
        position_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, position)
        drawn = jax.vmap(draw)(position_keys, logits / per_row(temperature, logits))
        return jnp.where(jnp.take(window.blank, position, axis=1), drawn, jnp.take(window.tokens, position, axis=1))

    def advance(context: Context, previous: Array | None) -> tuple[Context, Array]:
        def from_state(state: State) -> PyTree:
            return generator.apply(params, context._replace(state=state), previous, dropout_key, method="step")

        state = context.state or zero_state(len(keys), generator.sizes.width, generator.sizes.layers)
        following, logits = from_state(state)
        return following, logits if steering is None else steering.log_probs(lambda state: from_state(state)[1], state)

    def step(carry: tuple[Context, Array], position: Array) -> tuple[tuple[Context, Array], Array]:
        following, logits = advance(*carry)
        word = choose(logits, position)
        return (following, word), word

    encoded = cast(Context, generator.apply(params, window, dropout_key, method="encode"))
    context, logits = advance(encoded, None)
    first = choose(logits, 0)
    _, rest = platform.short_scan(step, (context, first), arange(1, window.tokens.shape[1]))
    return jnp.concatenate([first[None], rest]).T


def draw(key: Key[Array, ""], logits: Float[Array, "vocab"]) -> Int[Array, ""]:
    """Draws exactly in two rounds, a block and then a word in it, which needs 2√vocab random numbers."""
    side = math.isqrt(len(logits) - 1) + 1
    blocks = jnp.pad(logits, (0, side * side - len(logits)), constant_values=-jnp.inf).reshape(side, side)
    noise = jax.random.gumbel(key, (2, side), jnp.float32)
    block = argmax(jnp.log(jnp.exp(blocks - logits.max()).sum(axis=1)) + noise[0])
    return block * side + argmax(blocks[block] + noise[1])
