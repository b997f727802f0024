"""MaskGAN's networks as adapters on a frozen pretrained model.

The model with an adapter is the decoder. As the LSTMs' attention does, a small network joins its output with what the
masked text holds further on. Ids are the model's plus `MARKERS`, so that 0 and 1 stay the unknown and the end marker.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core.finetuning.likelihood import log_probs_of
from jaxctrl.core.lm.adapters import new_adapter, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.linear import LowRank
from jaxctrl.core.numerics import arange, einsum
from jaxctrl.maskgan.core.discriminators import Dense, Discriminator
from jaxctrl.maskgan.core.generator import Restricted
from jaxctrl.maskgan.core.lstm import DropoutKey, dropout_mask
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.seq2seq import Context, Params, Sizes
from jaxctrl.maskgan.core.steps import Learner

MARKERS = 2
_FARTHEST = 10
_OUTPUT_GAIN = 0.1
"""Lets the change to the hidden state learn at the adapter's rate."""

Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class Backbone:
    """The pretrained model, the rank of its adapters, and its own tokens that start and end a text."""

    rank: int
    start: int
    end: int
    model_fn: Callable[[], LanguageModel] | None = None

    @property
    def model(self) -> LanguageModel:
        """The pretrained model, once `with_model` has given it."""
        assert self.model_fn is not None, "Call with_model first."
        return self.model_fn()

    def ids(self, tokens: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Converts MaskGAN's ids to the model's."""
        return jnp.where(tokens < MARKERS, self.end, tokens - MARKERS)


def with_model(tree: Tree, model: LanguageModel | None) -> Tree:
    """Gives the model to each adapted network in `tree`, or takes it away.

    A network is static, so `jit` would compile its model in. Pass the model as an argument, and call this inside.
    """

    def given(part: PyTree) -> PyTree:
        if isinstance(part, Learner):
            return part.replace(network=given(part.network))
        if not isinstance(part, AdaptedGenerator | AdaptedDiscriminator):
            return part
        return part.clone(
            backbone=dataclasses.replace(part.backbone, model_fn=None if model is None else lambda: model)
        )

    return jax.tree.map(given, tree, is_leaf=lambda part: isinstance(part, Learner))


def model_of(network: nn.Module) -> LanguageModel | None:
    """Returns the pretrained model of an adapted network, and None for any other."""
    return network.backbone.model if isinstance(network, AdaptedGenerator | AdaptedDiscriminator) else None


def adapted_model(model: LanguageModel, adapter: Params) -> LanguageModel:
    """Returns the model with the adapter that a network's weights hold."""
    return with_adapter(model, {name: LowRank(**factors) for name, factors in adapter.items()})


def _normalised(vectors: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).mean(axis=-1, keepdims=True) + 1e-12)


def _features(
    from_hidden: Float[Array, "width inner"], hidden: Float[Array, "*rows width"], ahead: Float[Array, "*rows inner"]
) -> Float[Array, "*rows inner"]:
    return nn.gelu(einsum("...w,wi->...i", _normalised(hidden), from_hidden) + ahead)


class Joiner(NamedTuple):
    """Changes the model's hidden state by what lies ahead."""

    from_hidden: Float[Array, "width inner"]
    to_hidden: Float[Array, "inner width"]

    def __call__(
        self, hidden: Float[Array, "*rows width"], ahead: Float[Array, "*rows inner"], dropout: Array | float = 1.0
    ) -> Float[Array, "*rows width"]:
        features = _features(self.from_hidden, hidden, ahead) * dropout
        return hidden + _OUTPUT_GAIN * einsum("...i,iw->...w", features, self.to_hidden)


class _Trunk(nn.Module):
    sizes: Sizes
    backbone: Backbone
    reads_context: bool

    def setup(self) -> None:
        model = self.backbone.model
        inner = self.sizes.width
        zeros = nn.initializers.zeros
        self.decoder = self.param(
            "decoder",
            lambda key: {name: each._asdict() for name, each in new_adapter(model, key, self.backbone.rank).items()},
        )
        kernel = nn.initializers.lecun_normal()
        self.from_hidden = self.param("from_hidden", kernel, (model.width, inner), jnp.float32)
        self.starts = self.param("starts", zeros, (self.sizes.labels, inner), jnp.float32)
        if self.reads_context:
            self.from_words = self.param("from_words", kernel, (2 * model.width, inner), jnp.float32)
            self.distances = self.param("distances", nn.initializers.normal(0.5), (_FARTHEST, inner), jnp.float32)
            self.gains = self.param("gains", nn.initializers.ones, (_FARTHEST, inner), jnp.float32)

    @property
    def model(self) -> LanguageModel:
        return adapted_model(self.backbone.model, self.decoder)

    def start(self, window: Window) -> Float[Array, "rows inner"]:
        return jnp.take(self.starts, window.label, axis=0)

    def values(self, window: Window) -> Float[Array, "rows length inner"]:
        """Returns, for each position, the label, the next two kept tokens, and how far off they are."""
        rows, length = window.tokens.shape
        values = jnp.broadcast_to(self.start(window)[:, None], (rows, length, self.sizes.width))
        if self.reads_context:
            words = _normalised(self.backbone.model.embed(self.backbone.ids(window.tokens)))
            words = jnp.pad(jnp.where(window.blank[..., None], 0, words), ((0, 0), (0, 2), (0, 0)))
            following = _next_kept(window.blank)
            pair = [jnp.take_along_axis(words, (following + shift)[..., None], axis=1) for shift in (0, 1)]
            read = einsum("btw,wi->bti", jnp.concatenate(pair, axis=-1), self.from_words)
            distance = (following - arange(length)[None]).clip(max=_FARTHEST) - 1
            gain, bias = (jnp.take(table, distance, axis=0) for table in (self.gains, self.distances))
            nearness = 1 / (1 + distance[..., None].astype(jnp.float32))
            values += jnp.where((following < length)[..., None], nearness * gain * read + bias, 0)
        return values

    def read(self, text: Int[Array, "rows length"]) -> Float[Array, "rows length+1 width"]:
        """Returns the hidden states after the start token and after each of the text's."""
        ids = jnp.pad(self.backbone.ids(text), ((0, 0), (1, 0)), constant_values=self.backbone.start)
        return self.model.prefill(ids).hidden


def _next_kept(blank: Bool[Array, "rows length"]) -> Int[Array, "rows length"]:
    """Returns the place of the first kept token after each position, or the length if there is none."""
    length = blank.shape[1]
    places = jnp.where(blank, length, arange(length)[None])
    return jax.lax.cummin(jnp.pad(places[:, 1:], ((0, 0), (0, 1)), constant_values=length), axis=1, reverse=True)


class AdaptedGenerator(Restricted):
    """A generator on a pretrained model. `sizes.width` is that of the network that joins the two sides."""

    backbone: Backbone = dataclasses.field(kw_only=True)

    def setup(self) -> None:
        self.trunk: _Trunk = _Trunk(self.sizes, self.backbone, self.reads_context)  # type: ignore[assignment]
        shape = self.sizes.width, self.backbone.model.width
        self.to_hidden = self.param("to_hidden", nn.initializers.zeros, shape, jnp.float32)

    def __call__(self, window: Window, key: DropoutKey = None) -> Float[Array, "rows length"]:
        hidden = self._joined(self.trunk.read(window.tokens[:, :-1]), self.trunk.values(window), key)
        return log_probs_of(self.backbone.model, hidden, self.backbone.ids(window.tokens))

    def encode(self, window: Window, key: DropoutKey = None) -> Context:
        _, cache = jax.eval_shape(self.backbone.model.read, window.tokens[:, :1], window.label)
        empty = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), cache)
        state = (empty.grown(window.tokens.shape[1]),)
        position = jnp.zeros(len(window.tokens), jnp.int32)
        return Context(self.trunk.start(window), state, None, self.trunk.values(window), position)

    def step(
        self, context: Context, previous: Int[Array, "rows"] | None, key: DropoutKey = None
    ) -> tuple[Context, Float[Array, "rows vocab"]]:
        model = self.trunk.model
        end = self.backbone.end
        _, (cache,), _, values, position = cast(PyTree, context)
        token = jnp.full_like(position, self.backbone.start) if previous is None else self.backbone.ids(previous)
        hidden, entry = model.step(model.embed(token), cache)
        ahead = jnp.take_along_axis(values, position[:, None, None], axis=1)
        own = model.logits(self._joined(hidden[:, None], ahead, key)[:, 0])
        markers = jnp.stack([jnp.full(len(own), -jnp.inf, own.dtype), own[:, end]], axis=1)
        logits = jnp.concatenate([markers, own.at[:, end].set(-jnp.inf)], axis=1)
        return context._replace(state=(cache.append(entry),), position=position + 1), logits

    def joiner(self) -> Joiner:
        """Returns the network that joins the two sides."""
        return Joiner(self.trunk.from_hidden, self.to_hidden)

    def ahead(self, window: Window) -> Float[Array, "rows length inner"]:
        """Returns what the joiner is told at each position. At a kept token, that is the label alone."""
        return jnp.where(window.blank[..., None], self.trunk.values(window), self.trunk.start(window)[:, None])

    def _joined(self, hidden: Float[Array, "rows length width"], ahead: Array, key: DropoutKey) -> Array:
        return self.joiner()(hidden, ahead, dropout_mask(key, self.dropout, (len(hidden), 1, self.sizes.width)))


class AdaptedDiscriminator(Discriminator):
    """Like the paper's discriminator, it sees the masked text and the words up to the one it judges."""

    backbone: Backbone = dataclasses.field(kw_only=True)

    def setup(self) -> None:
        self.trunk = _Trunk(self.sizes, self.backbone, True)
        self.head = Dense(1)

    def __call__(
        self, window: Window, texts: Int[Array, "versions rows length"], key: DropoutKey = None
    ) -> tuple[Float[Array, "versions rows length"], Float[Array, "rows length features"]]:
        versions, rows, length = texts.shape
        hidden = self.trunk.read(texts.reshape(-1, length)).reshape(versions, rows, length + 1, -1)
        ahead = jnp.stack([self.trunk.values(window)] * versions)
        features = _features(self.trunk.from_hidden, hidden[:, :, 1:], ahead)
        logits = self.head(features * dropout_mask(key, self.dropout, features.shape))[..., 0]
        return logits, _normalised(hidden[-1, :, :-1]) * hidden.shape[-1] ** -0.5
