"""GPT-2, and the original GPT that the PPLM paper measures perplexity with."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.contract import Config, Weights
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config, GPT2Weights
from jaxctrl.core.lm.layers import load_blocks
from jaxctrl.core.lm.linear import Layout, Linear, Source
from jaxctrl.core.lm.transformer import (
    ACTIVATIONS,
    Block,
    Columns,
    Norm,
    Positions,
    Transformer,
)


class GPT2(Transformer):
    """The tuned GPT-2. Make one with `GPT2.from_params`, or with `jaxctrl.load_model`."""

    config_type: ClassVar[Any] = GPT2Config

    position_embedding: Float[Array, "context width"]
    final_norm: Norm | None

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        weights = GPT2Weights(params, config)

        def float32(array: np.ndarray) -> Any:
            return array.astype(np.float32)

        def norm(name: str) -> Norm:
            return Norm(*map(float32, weights.norm(name)))

        def block(layer: int) -> Block:
            def linear(name: str) -> Linear:
                weight, bias = weights.linear(layer, name)
                return Linear.create(weight, bias, layout, Source((f"transformer.h.{layer}.{name}",), (len(bias),)))

            return Block(
                attention_norm=norm(f"h.{layer}.ln_1"),
                attention_in=linear("attn.c_attn"),
                attention_out=linear("attn.c_proj"),
                mlp_norm=norm(f"h.{layer}.ln_2"),
                mlp_in=linear("mlp.c_fc"),
                mlp_out=linear("mlp.c_proj"),
            )

        unembedding = weights.unembedding()
        return cls(
            config=config,
            token_embedding=Linear.create(weights.embedding("wte", config.vocab_size), None, layout),
            position_embedding=float32(weights.embedding("wpe", config.n_positions)),
            blocks=load_blocks(block, config.n_layer),
            final_norm=None if config.norms_last else norm("ln_f"),
            unembedding=None if unembedding is None else Linear.create(unembedding, None, layout),
        )

    @property
    def context(self) -> int:
        return self.config.n_positions

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        return embeddings + jnp.take(self.position_embedding, positions, axis=0, mode="fill")

    def _run_block(self, block: Block, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        config = self.config

        def before(norm: Norm, stream: Columns) -> Columns:
            return stream if config.norms_last else norm.apply(stream, config.layer_norm_epsilon)

        def after(norm: Norm, stream: Columns) -> Columns:
            return norm.apply(stream, config.layer_norm_epsilon) if config.norms_last else stream

        scale: Any = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
        scale /= attention.layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
        projected = block.attention_in(before(block.attention_norm, stream))
        query, key, value = jnp.split(attention.heads(projected, 3 * config.n_head), 3, axis=1)
        entry = KeyValue(key, value)
        stream = after(
            block.attention_norm, stream + block.attention_out(attention(query * scale, entry, config.windows))
        )
        inner = ACTIVATIONS[config.activation_function](block.mlp_in(before(block.mlp_norm, stream)))
        return after(block.mlp_norm, stream + block.mlp_out(inner)), entry

    def _leave(self, stream: Columns) -> Columns:
        return stream if self.final_norm is None else self.final_norm.apply(stream, self.config.layer_norm_epsilon)
