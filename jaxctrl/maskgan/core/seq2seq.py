"""The encoder, decoder and attention that the generator and the discriminator each have a copy of."""

import dataclasses
import functools
from typing import NamedTuple, Self, TypeAlias, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core.numerics import arange, einsum
from jaxctrl.maskgan.core.lstm import LSTM, DropoutKey, State, dropout_mask, subkey, zero_state
from jaxctrl.maskgan.core.masks import Window

Params: TypeAlias = PyTree

embedding_initializer = nn.initializers.normal(0.05)

_FIRST_OFFSET_SCORES = (0.0, 0.0, 5.0, 3.5, 2.0, 0.0)
"""By how far the encoder's position is ahead of the decoder's. At 2 it has read the word after the one to write."""


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The sizes of a network. `width` is that of embeddings and LSTMs alike, and `labels` is 1 without classes.

    With `aligned`, attention also scores a position by its distance, and passes on the word that stands there.
    """

    vocab_size: int
    width: int = 650
    layers: int = 2
    labels: int = 1
    aligned: bool = False


class Context(NamedTuple):
    """What a decoder knows before its word at `position`. Only `start` is set where there is no encoder."""

    start: Float[Array, "rows width"]
    state: State | None = None
    keys: Float[Array, "rows positions width"] | None = None
    values: Float[Array, "rows positions width"] | None = None
    position: Int[Array, "rows"] | None = None


class Memory(NamedTuple):
    """What a generator carries from one window of a stream to the next.

    Attributes:
        state: The decoder's, which has read the real text up to its last word.
        last_word: Is read next, in place of the start token. It is -1 where a row starts afresh.
    """

    state: State
    last_word: Int[Array, "rows"]

    @classmethod
    def empty(cls, rows: int, sizes: Sizes) -> Self:
        """Returns the memory before any text."""
        return cls(zero_state(rows, sizes.width, sizes.layers), jnp.full(rows, -1, jnp.int32))

    def kept(self, rows: Bool[Array, "rows"]) -> "Memory":
        """Empties all but these rows."""
        state = jax.tree.map(lambda array: jnp.where(rows[:, None], array, 0), self.state)
        return Memory(state, jnp.where(rows, self.last_word, -1))


class Embeddings(nn.Module):
    """The words, and for each label a token that starts a text."""

    sizes: Sizes

    def setup(self) -> None:
        self.words = self.param("words", embedding_initializer, (self.sizes.vocab_size, self.sizes.width), jnp.float32)
        self.starts = self.param("starts", embedding_initializer, (self.sizes.labels, self.sizes.width), jnp.float32)

    def __call__(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
        return jnp.take(self.words, tokens, axis=0)

    def start(self, label: Int[Array, "rows"]) -> Float[Array, "rows width"]:
        """Returns the embedding that starts a text of each label."""
        return jnp.take(self.starts, label, axis=0)


def _passing_the_decoder(key: Array, shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Starts attention switched off, so that a decoder copied from a language model still is one."""
    return jnp.eye(*shape, dtype=dtype)


class Seq2Seq(nn.Module):
    """An LSTM decoder and, if `reads_context`, an encoder of the masked text with Luong attention on it."""

    sizes: Sizes
    dropout: float
    reads_context: bool = True

    def setup(self) -> None:
        width = self.sizes.width
        self.embeddings = Embeddings(self.sizes)
        self.decoder = LSTM(width, self.sizes.layers, self.dropout)
        if self.reads_context:
            self.encoder = LSTM(width, self.sizes.layers, self.dropout)
            self.blank = self.param("blank", embedding_initializer, (width,), jnp.float32)
            self.to_keys = self.param("to_keys", nn.initializers.glorot_uniform(), (width, width), jnp.float32)
            self.combine = self.param("combine", _passing_the_decoder, (2 * width, width), jnp.float32)
        if self.reads_context and self.sizes.aligned:
            self.offset_scores = self.param("offset_scores", lambda _: jnp.array(_FIRST_OFFSET_SCORES, jnp.float32))

    def encode(self, window: Window, key: DropoutKey) -> Context:
        """Reads the masked text."""
        start = self.embeddings.start(window.label)
        if not self.reads_context:
            return Context(start)
        masked = jnp.where(window.blank[..., None], self.blank[None, None], self.embeddings(window.tokens))
        inputs = jnp.concatenate([start[:, None], masked], axis=1)
        outputs, state = self.encoder(inputs, None, subkey(key, 0))
        values = self._dropped(outputs + inputs if self.sizes.aligned else outputs, subkey(key, 1))
        keys = einsum("bsw,wv->bsv", values, self.to_keys)
        return Context(start, state, keys, values, jnp.zeros(len(start), jnp.int32))

    def resumed(self, context: Context, memory: Memory) -> Context:
        """Lets the decoder go on from a memory, in the rows that have one."""
        is_fresh = memory.last_word[:, None] < 0
        start = jnp.where(is_fresh, context.start, self.embeddings(memory.last_word))
        state = jax.tree.map(functools.partial(jnp.where, is_fresh), context.state or memory.state, memory.state)
        return context._replace(start=start, state=state)

    def decode(
        self, context: Context, inputs: Float[Array, "rows length width"], key: DropoutKey
    ) -> tuple[Float[Array, "rows length width"], Context]:
        """Returns the outputs, and the context from which decoding goes on."""
        outputs, state = self.decoder(inputs, context.state, subkey(key, 2))
        if context.position is not None:
            outputs = self._attended(outputs, *cast(tuple[Array, Array, Array], context[2:]))
            context = context._replace(position=context.position + inputs.shape[1])
        return self._dropped(outputs, subkey(key, 3)), context._replace(state=state)

    def delayed(self, context: Context, tokens: Int[Array, "rows length"]) -> Float[Array, "rows length width"]:
        """Embeds the start token and all words but the last, so that no position is given its own word."""
        return jnp.concatenate([context.start[:, None], self.embeddings(tokens[:, :-1])], axis=1)

    def _attended(
        self, outputs: Float[Array, "rows length width"], keys: Array, values: Array, position: Array
    ) -> Array:
        scores = einsum("btw,bsw->bts", outputs, keys)
        if self.sizes.aligned:
            offsets = arange(keys.shape[1])[None, None] - arange(outputs.shape[1])[None, :, None]
            scores += jnp.take(self.offset_scores, (offsets - position[:, None, None]).clip(min=0), mode="clip")
        both = jnp.concatenate([outputs, einsum("bts,bsw->btw", jax.nn.softmax(scores), values)], axis=-1)
        return einsum("btv,vw->btw", both, self.combine)

    def _dropped(self, outputs: Float[Array, "rows length width"], key: DropoutKey) -> Array:
        return outputs * dropout_mask(key, self.dropout, (len(outputs), 1, self.sizes.width))


def inherit(fresh: Params, generator: Params) -> Params:
    """Starts a network with `fresh` weights from those of a trained `generator`, as each stage does.

    It takes the embeddings, LSTMs and attention that both have, and for an LSTM that the generator lacks,
    its decoder. The blank's embedding and any head stay fresh.
    """
    own = fresh["params"]
    source = generator["params"]
    available = dict.fromkeys(("encoder", "backward"), source["trunk"]["decoder"]) | source["trunk"]
    trunk = {name: value if name == "blank" else available.get(name, value) for name, value in own["trunk"].items()}
    shared = {name: source[name] for name in own if name in source}
    return jax.tree.map(jnp.copy, {"params": own | shared | {"trunk": trunk}})
