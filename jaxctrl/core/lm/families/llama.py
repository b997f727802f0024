"""The Llama family: rotary positions, grouped-query attention, RMS norm and a gated MLP."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.checked_weights import CheckedWeights
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.linear import Layout, Linear
from jaxctrl.core.lm.transformer import (
    ACTIVATIONS,
    Block,
    Columns,
    Norm,
    Positions,
    Transformer,
    load_blocks,
)


class Llama(Transformer):
    """Llama, Mistral, Qwen2 and their fine-tunes. Make one with `Llama.from_params`, or with `jaxctrl.load_model`."""

    config_type = LlamaConfig

    final_norm: Norm

    @classmethod
    def from_params(
        cls,
        params: Mapping[str, Any],
        config: Any,
        *,
        dtype: DTypeLike = jnp.float32,
        backward: bool = True,
        sharding: NamedSharding | None = None,
    ) -> Self:
        """Takes a PyTorch state dict and its config. The rest is as for `GPT2.from_params`."""
        config, weights = LlamaConfig.of(config), CheckedWeights(params, "model.")
        layout = Layout(dtype, backward, sharding)
        width, inner = config.hidden_size, config.intermediate_size
        queries, keys = config.num_attention_heads * config.head_width, config.key_heads * config.head_width

        def norm(name: str) -> Norm:
            scale: Any = weights.read(f"{name}.weight", (width,)).astype(np.float32)
            return Norm(scale)

        def linear(module: str, inputs: int, biased: bool, **outputs: int) -> Linear:
            """Several maps of one input are joined into one."""

            def joined(part: str, *shape: int) -> np.ndarray:
                parts = [weights.read(f"{module}{name}.{part}", (size, *shape)) for name, size in outputs.items()]
                return np.concatenate(parts)

            return Linear.create(joined("weight", inputs), joined("bias") if biased else None, layout)

        def block(layer: int) -> Block:
            attention, mlp = f"layers.{layer}.self_attn.", f"layers.{layer}.mlp."
            biased = config.attention_bias or config.model_type == "qwen2"
            return Block(
                attention_norm=norm(f"layers.{layer}.input_layernorm"),
                attention_in=linear(attention, width, biased, q_proj=queries, k_proj=keys, v_proj=keys),
                attention_out=linear(attention, queries, config.attention_bias, o_proj=width),
                mlp_norm=norm(f"layers.{layer}.post_attention_layernorm"),
                mlp_in=linear(mlp, width, config.mlp_bias, gate_proj=inner, up_proj=inner),
                mlp_out=linear(mlp, inner, config.mlp_bias, down_proj=width),
            )

        model = cls(
            config=config,
            token_embedding=linear("", width, False, embed_tokens=config.vocab_size),
            blocks=load_blocks(block, config.num_hidden_layers),
            final_norm=norm("norm"),
            unembedding=None if config.tie_word_embeddings else linear("", width, False, lm_head=config.vocab_size),
        )
        return model._placed(layout)

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        return jnp.where(positions[..., None] < self.context, embeddings, jnp.nan)

    def _run_block(self, block: Block, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        config = self.config
        queries, keys = config.num_attention_heads, config.key_heads
        projected = block.attention_in(block.attention_norm.apply(stream, config.rms_norm_eps))
        turning, value = jnp.split(attention.heads(projected, queries + 2 * keys), [queries + keys], axis=1)
        query, key = jnp.split(_rotated(turning, attention.positions, config.frequencies), [queries], axis=1)
        entry = KeyValue(key, value)
        stream += block.attention_out(attention(query * config.head_width**-0.5, entry))
        gate, content = jnp.split(block.mlp_in(block.mlp_norm.apply(stream, config.rms_norm_eps)), 2)
        return stream + block.mlp_out(ACTIVATIONS[config.hidden_act](gate) * content), entry

    def _leave(self, stream: Columns) -> Columns:
        return self.final_norm.apply(stream, self.config.rms_norm_eps)


def _rotated(
    heads: Float[Array, "rows heads positions head_width"], positions: Positions, frequencies: tuple[float, ...]
) -> Array:
    angles = positions[:, None, :, None].astype(jnp.float32) * np.array(frequencies, np.float32)[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(heads, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
