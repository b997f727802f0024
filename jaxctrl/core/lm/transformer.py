"""What the tuned models share. They are written for one-token steps that are differentiated by the cache."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.cache import Cache, KeyValue, Layers, LayerView
from jaxctrl.core.lm.contract import LanguageModel, Offset, Prefill
from jaxctrl.core.lm.linear import Linear, as_matrix, settled, to_columns, to_rows
from jaxctrl.core.numerics import einsum

Columns = Float[Array, "_features columns"]
Positions = Int[Array, "rows positions"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}

_LOADING_THREADS = 2


class Norm(NamedTuple):
    """Layer norm; or without a bias, RMS norm."""

    scale: Float[Array, "width"]
    bias: Float[Array, "width"] | None = None

    def apply(self, stream: Columns, epsilon: float) -> Columns:
        centred = stream if self.bias is None else stream - stream.mean(axis=0, keepdims=True)
        normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=0, keepdims=True) + epsilon)
        scaled = normed * self.scale[:, None]
        return scaled if self.bias is None else scaled + self.bias[:, None]


class Block(NamedTuple):
    attention_norm: Norm
    attention_in: Linear
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear


def load_blocks(read_block: Callable[[int], Block], depth: int) -> tuple[Block, ...]:
    with ThreadPoolExecutor(_LOADING_THREADS) as pool:
        return tuple(pool.map(read_block, range(depth)))


class Transformer(LanguageModel):
    """A subclass gives `context` and the three steps of a pass: `_enter`, `_run_block` and `_leave`."""

    config: Any = struct.field(pytree_node=False)
    token_embedding: Linear
    blocks: tuple[Block, ...]
    unembedding: Linear | None

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        raise NotImplementedError

    def _run_block(
        self, layer: int, stream: Columns, view: LayerView | None, positions: Positions
    ) -> tuple[Columns, KeyValue]:
        raise NotImplementedError

    def _leave(self, stream: Columns) -> Columns:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return self.token_embedding.weight.shape[1]

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def vocab_size(self) -> int:
        return self.token_embedding.weight.shape[0]

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        return jnp.take(self.token_embedding.weight, tokens, axis=0).astype(jnp.float32)

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        return to_rows(self.token_embedding.backwards(to_columns(probs)), probs.shape[:-1])

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        return to_rows((self.unembedding or self.token_embedding)(to_columns(hidden)), hidden.shape[:-1])

    def logits_of(
        self, hidden: Float[Array, "rows width"], tokens: Int[Array, "rows count"]
    ) -> Float[Array, "rows count"]:
        chosen = jnp.take((self.unembedding or self.token_embedding).weight, tokens, axis=0, mode="clip")
        return einsum("bcd,bd->bc", chosen.astype(jnp.float32), hidden)

    def prefill(self, tokens: Int[Array, "rows positions"], offset: Offset | None = None) -> Prefill:
        positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        return self._run(self.embed(tokens), positions, [None] * self.depth, offset, 0)

    def step(
        self, embedding: Float[Array, "rows width"], cache: Cache, offset: Offset | None = None, first_layer: int = 0
    ) -> tuple[Float[Array, "rows width"], Layers]:
        hidden, entry, _ = self._run(embedding[:, None], cache.length[:, None], cache.views(), offset, first_layer)
        return hidden[:, 0], entry

    def _run(
        self,
        inputs: Float[Array, "rows positions width"],
        positions: Positions,
        views: Sequence[LayerView | None],
        offset: Offset | None,
        first_layer: int,
    ) -> Prefill:
        stream = to_columns(self._enter(inputs, positions) if first_layer == 0 else inputs)
        entries, streams = [], []
        # A scan over stacked layers would copy each weight before using it, which doubles the time.
        for layer, view in enumerate(views, start=first_layer):
            if offset is not None:
                stream += to_columns(jnp.broadcast_to(offset[layer][:, None], inputs.shape))
            if view is None:
                streams.append(to_rows(stream, positions.shape))
            stream, entry = self._run_block(layer, settled(stream), view, positions)
            entries.append(entry)
        stream = self._leave(stream) if first_layer + len(views) == self.depth else stream
        return Prefill(to_rows(stream, positions.shape), tuple(entries), tuple(streams))


def split_heads(projected: Columns, shape: tuple[int, ...], heads: int) -> Float[Array, "rows heads positions _"]:
    return to_rows(projected, shape).reshape(*shape, heads, -1).swapaxes(1, 2)


def attend(query: Float[Array, "rows heads positions head_width"], own: KeyValue, view: LayerView | None) -> Columns:
    """Causal attention within a text, or from one position to a cache. Several query heads may share a key."""
    rows, _, positions, head_width = query.shape
    grouped = query.reshape(rows, own.key.shape[1], -1, head_width)
    if view is None:
        earlier = jnp.tile(jnp.tri(positions, dtype=bool), (grouped.shape[2] // positions, 1))[None, None]
        scores = jnp.where(earlier, einsum("bhqd,bhtd->bhqt", grouped, own.key), -jnp.inf)
        mixed = einsum("bhqt,bhtd->bhqd", jax.nn.softmax(scores), own.value)
    else:
        mixed = view.attend(as_matrix(grouped), own)[:, :, : grouped.shape[2]]
    return to_columns(mixed.reshape(query.shape).swapaxes(1, 2).reshape(rows, positions, -1))
