"""GPT-2, written for one-token steps that are differentiated with respect to the cache."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctrl.lm.cache import Cache, KeyValue, Layers, LayerView
from jaxctrl.lm.contract import LanguageModel, Offset
from jaxctrl.lm.gpt2_weights import ACTIVATIONS, GPT2Config, GPT2Weights
from jaxctrl.lm.linear import Linear, to_columns, to_rows
from jaxctrl.numerics import einsum

_LOADING_THREADS = 2


class _Norm(NamedTuple):
    scale: Float[Array, "width"]
    bias: Float[Array, "width"]

    def apply(self, stream: Float[Array, "width columns"], epsilon: float) -> Float[Array, "width columns"]:
        centred = stream - stream.mean(axis=0, keepdims=True)
        normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=0, keepdims=True) + epsilon)
        return normed * self.scale[:, None] + self.bias[:, None]


class _Block(NamedTuple):
    attention_norm: _Norm
    attention_in: Linear
    attention_out: Linear
    mlp_norm: _Norm
    mlp_in: Linear
    mlp_out: Linear


class GPT2(LanguageModel):
    """The tuned GPT-2. Make one with `GPT2.from_params`, or with `jaxctrl.load_model`."""

    config: GPT2Config = struct.field(pytree_node=False)
    token_embedding: Linear
    position_embedding: Float[Array, "context width"]
    blocks: tuple[_Block, ...]
    final_norm: _Norm
    unembedding: Linear | None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], config: Any, *, dtype: DTypeLike = jnp.float32) -> Self:
        """Builds the model from weights in memory.

        Args:
            params: The `params` of a `FlaxGPT2LMHeadModel`, or the state dict of a `GPT2LMHeadModel`.
            config: That model's config, or the dictionary in its `config.json`.
            dtype: The type of the matrices. Norms, softmax and the cache stay in float32.
        """
        config = GPT2Config.of(config)
        weights = GPT2Weights(params, config)

        def float32(array: np.ndarray) -> Any:
            return array.astype(np.float32)

        def norm(name: str) -> _Norm:
            return _Norm(*map(float32, weights.norm(name)))

        def block(layer: int) -> _Block:
            def linear(name: str) -> Linear:
                return Linear.create(*weights.linear(layer, name), dtype)

            return _Block(
                attention_norm=norm(f"h.{layer}.ln_1"),
                attention_in=linear("attn.c_attn"),
                attention_out=linear("attn.c_proj"),
                mlp_norm=norm(f"h.{layer}.ln_2"),
                mlp_in=linear("mlp.c_fc"),
                mlp_out=linear("mlp.c_proj"),
            )

        unembedding = weights.unembedding()
        with ThreadPoolExecutor(_LOADING_THREADS) as pool:
            blocks = pool.map(block, range(config.n_layer))
            model = cls(
                config=config,
                token_embedding=Linear.create(weights.embedding("wte", config.vocab_size), dtype=dtype),
                position_embedding=float32(weights.embedding("wpe", config.n_positions)),
                blocks=tuple(blocks),
                final_norm=norm("ln_f"),
                unembedding=None if unembedding is None else Linear.create(unembedding, dtype=dtype),
            )
        return jax.device_put(model, may_alias=True)

    @property
    def width(self) -> int:
        return self.config.n_embd

    @property
    def vocab_size(self) -> int:
        return self.config.vocab_size

    @property
    def context(self) -> int:
        return self.config.n_positions

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        return jnp.take(self.token_embedding.weight, tokens, axis=0).astype(jnp.float32)

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        return to_rows(self.token_embedding.backwards(to_columns(probs)), probs.shape[:-1])

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        return to_rows((self.unembedding or self.token_embedding)(to_columns(hidden)), hidden.shape[:-1])

    def prefill(
        self, tokens: Int[Array, "rows positions"], offset: Offset | None = None
    ) -> tuple[Float[Array, "rows positions width"], Layers]:
        stream = self.embed(tokens) + self.position_embedding[None, : tokens.shape[1]]
        return self._run_blocks(stream, [None] * len(self.blocks), offset)

    def step(
        self, embedding: Float[Array, "rows width"], cache: Cache, offset: Offset | None = None
    ) -> tuple[Float[Array, "rows width"], Layers]:
        stream = embedding + jnp.take(self.position_embedding, cache.length, axis=0, mode="fill")
        hidden, entry = self._run_blocks(stream[:, None], [*cache.views()], offset)
        return hidden[:, 0], entry

    def _run_blocks(
        self, inputs: Float[Array, "rows positions width"], views: list[LayerView | None], offset: Offset | None
    ) -> tuple[Float[Array, "rows positions width"], Layers]:
        # A scan over stacked layers would copy each weight before using it, which doubles the time.
        config, shape = self.config, inputs.shape[:2]
        stream, entries = to_columns(inputs), []
        for layer, (block, view) in enumerate(zip(self.blocks, views, strict=True)):
            if offset is not None:
                stream += to_columns(jnp.broadcast_to(offset[layer][:, None], inputs.shape))
            scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
            scale /= layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
            stream, entry = _run_block(block, stream, view, config, shape, scale)
            entries.append(entry)
        return to_rows(self.final_norm.apply(stream, config.layer_norm_epsilon), shape), tuple(entries)


# The inner jit lets JAX trace and differentiate one block instead of all of them.
@functools.partial(jax.jit, static_argnames=("config", "shape", "scale"))
def _run_block(
    block: _Block,
    stream: Float[Array, "width columns"],
    view: LayerView | None,
    config: GPT2Config,
    shape: tuple[int, ...],
    scale: float,
) -> tuple[Float[Array, "width columns"], KeyValue]:
    projected = block.attention_in(block.attention_norm.apply(stream, config.layer_norm_epsilon))
    query, key, value = (
        part.reshape(*shape, config.n_head, -1).swapaxes(1, 2)
        for part in jnp.split(to_rows(projected, shape), 3, axis=-1)
    )
    entry = KeyValue(key, value)
    mixed = _attend_causally(query * scale, entry) if view is None else view.attend(query * scale, entry)
    stream += block.attention_out(to_columns(mixed.swapaxes(1, 2).reshape(*shape, -1)))
    inner = block.mlp_in(block.mlp_norm.apply(stream, config.layer_norm_epsilon))
    return stream + block.mlp_out(ACTIVATIONS[config.activation_function](inner)), entry


def _attend_causally(query: Float[Array, "rows heads positions head_width"], text: KeyValue) -> Array:
    scores = einsum("bhqd,bhtd->bhqt", query, text.key)
    earlier = jnp.tri(scores.shape[-1], dtype=bool)[None, None]
    return einsum("bhqt,bhtd->bhqd", jax.nn.softmax(jnp.where(earlier, scores, -jnp.inf)), text.value)
