"""Networks that tell real words from filled ones, and the critic that builds on them."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.numerics import einsum
from jaxctrl.maskgan.core.lstm import LSTM, DropoutKey, dropout_mask, subkey
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.seq2seq import Context, Embeddings, Seq2Seq, Sizes

_FILTER_WIDTHS = (3, 4, 5, 6, 7, 8, 9, 10, 15, 20)


class Dense(nn.Module):
    """A linear layer whose products are in float32 on any device."""

    features: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "*rows inputs"]) -> Float[Array, "*rows features"]:
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), (inputs.shape[-1], self.features), jnp.float32)
        outputs = einsum("...i,io->...o", inputs, kernel)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return outputs + jnp.broadcast_to(bias, outputs.shape)


class Discriminator(nn.Module):
    """Gives each word a logit for being real. A subclass sets up `trunk`, and overrides what differs.

    With `blind_critic`, the critic's features are the paper's: they know nothing of the masked text.
    """

    sizes: Sizes
    dropout: float = 0.0
    blind_critic: bool = dataclasses.field(default=False, kw_only=True)

    def __call__(
        self, window: Window, texts: Int[Array, "versions rows length"], key: DropoutKey = None
    ) -> tuple[Float[Array, "versions rows length"], Float[Array, "rows length features"]]:
        """Judges several versions of the window's text against one reading of the masked text.

        Returns their logits, and the critic's features for the last version. At each position those depend
        on the earlier words alone.
        """
        context = self.encode(window, subkey(key, 0))
        repeated = jax.tree.map(lambda array: jnp.concatenate([array] * len(texts)), context)
        logits = self.judge(repeated, texts.reshape(-1, texts.shape[-1]), subkey(key, 1))
        return logits.reshape(texts.shape), self.critic_features(context, texts[-1], subkey(key, 2))

    def encode(self, window: Window, key: DropoutKey) -> Context:
        """Reads the masked text."""
        return self.trunk.encode(window, key)

    def judge(self, context: Context, text: Int[Array, "rows length"], key: DropoutKey) -> Float[Array, "rows length"]:
        """Returns each word's logit for being real."""
        raise NotImplementedError

    def critic_features(
        self, context: Context, text: Int[Array, "rows length"], key: DropoutKey
    ) -> Float[Array, "rows length features"]:
        """Returns what the critic sees at each position, which depends on earlier words alone."""
        context = Context(jnp.zeros_like(context.start)) if self.blind_critic else context
        return self.trunk.decoder(self.trunk.delayed(context, text), context.state, key)[0]


class Seq2SeqDiscriminator(Discriminator):
    """The paper's discriminator, which sees the masked text and the words up to the one that it judges."""

    def setup(self) -> None:
        self.trunk = Seq2Seq(self.sizes, self.dropout)
        self.head = Dense(1)

    def judge(self, context: Context, text: Int[Array, "rows length"], key: DropoutKey) -> Float[Array, "rows length"]:
        return self.head(self.trunk.decode(context, self.trunk.embeddings(text), key)[0])[..., 0]


class _BothWays(Seq2Seq):
    def setup(self) -> None:
        super().setup()
        self.backward = LSTM(self.sizes.width, self.sizes.layers, self.dropout)


class BidirectionalDiscriminator(Discriminator):
    """Reads the filled text in both directions, blind to the mask."""

    def setup(self) -> None:
        self.trunk = _BothWays(self.sizes, self.dropout, reads_context=False)
        self.head = Dense(1)

    def judge(self, context: Context, text: Int[Array, "rows length"], key: DropoutKey) -> Float[Array, "rows length"]:
        inputs = self.trunk.embeddings(text) + context.start[:, None]
        forward, _ = self.trunk.decode(context, inputs, subkey(key, 0))
        backward, _ = self.trunk.backward(inputs[:, ::-1], None, subkey(key, 1))
        return self.head(jnp.concatenate([forward, backward[:, ::-1]], axis=-1))[..., 0]


class _Convolutions(nn.Module):
    sizes: Sizes
    filters: int

    def setup(self) -> None:
        self.embeddings = Embeddings(self.sizes)
        self.banks = [Dense(self.filters) for _ in _FILTER_WIDTHS]

    def encode(self, window: Window, key: DropoutKey) -> Context:
        return Context(self.embeddings.start(window.label))

    def __call__(self, context: Context, text: Int[Array, "rows length"]) -> Float[Array, "rows length features"]:
        inputs = self.embeddings(text) + context.start[:, None]
        length = text.shape[1]
        outputs = []
        for width, bank in zip(_FILTER_WIDTHS, self.banks, strict=True):
            # As plain products, since XLA's CPU convolutions are slow to differentiate.
            padded = jnp.pad(inputs, ((0, 0), ((width - 1) // 2, width // 2), (0, 0)))
            outputs.append(
                bank(jnp.concatenate([padded[:, shift : shift + length] for shift in range(width)], axis=-1))
            )
        return nn.relu(jnp.concatenate(outputs, axis=-1))


class ConvolutionalDiscriminator(Discriminator):
    """Reads the filled text through filters of ten widths, blind to the mask."""

    filters: int = 128

    def setup(self) -> None:
        self.trunk = _Convolutions(self.sizes, self.filters)
        self.hidden = Dense(len(_FILTER_WIDTHS) * self.filters // 2)
        self.head = Dense(1)

    def judge(self, context: Context, text: Int[Array, "rows length"], key: DropoutKey) -> Float[Array, "rows length"]:
        return self.classify(self.trunk(context, text), key)

    def classify(self, features: Float[Array, "*rows features"], key: DropoutKey) -> Float[Array, "*rows"]:
        """Turns the filters' outputs into logits."""
        return self.head(nn.relu(self.hidden(features * dropout_mask(key, self.dropout, features.shape))))[..., 0]

    def critic_features(
        self, context: Context, text: Int[Array, "rows length"], key: DropoutKey
    ) -> Float[Array, "rows length features"]:
        """Returns the previous word and the mean of all earlier ones, since the filters see later words."""
        previous = jnp.concatenate([context.start[:, None], self.trunk.embeddings(text[:, :-1])], axis=1)
        counts = jnp.arange(1, text.shape[1] + 1, dtype=jnp.float32)[None, :, None]
        return jnp.concatenate([previous, previous.cumsum(axis=1) / counts], axis=-1)


class PooledDiscriminator(ConvolutionalDiscriminator):
    """SeqGAN's discriminator. Max-pooling gives one logit for a whole text, which every position repeats."""

    def judge(self, context: Context, text: Int[Array, "rows length"], key: DropoutKey) -> Float[Array, "rows length"]:
        return jnp.broadcast_to(self.classify(self.trunk(context, text).max(axis=1), key)[:, None], text.shape)


class Critic(nn.Module):
    """Estimates returns, by a linear map of the features.

    If it `counts_blanks`, which the paper's does not, that is the mean reward of the blanks to come, and is multiplied
    by their discounted number.
    """

    counts_blanks: bool = dataclasses.field(default=True, kw_only=True)

    @nn.compact
    def __call__(
        self, features: Float[Array, "rows length features"], blanks_ahead: Float[Array, "rows length"]
    ) -> Float[Array, "rows length"]:
        kernel = self.param("kernel", nn.initializers.zeros, features.shape[-1:], jnp.float32)
        undecided = nn.initializers.constant(jnp.log(0.5) if self.counts_blanks else 0.0)
        estimate = einsum("btf,f->bt", features, kernel) + self.param("bias", undecided, (), jnp.float32)
        return blanks_ahead * estimate if self.counts_blanks else estimate


DISCRIMINATORS: dict[str, type[Discriminator]] = {
    "seq2seq": Seq2SeqDiscriminator,
    "bidirectional": BidirectionalDiscriminator,
    "convolutional": ConvolutionalDiscriminator,
}
