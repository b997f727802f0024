"""The Llama family: rotary positions, grouped-query attention, RMS norm and a gated MLP."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctrl.core.lm.attention import Attention, Heads
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.contract import Config, Weights
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.layers import load_blocks
from jaxctrl.core.lm.linear import Layout, Linear
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.rotary import rotated
from jaxctrl.core.lm.transformer import ACTIVATIONS, Block, Columns, Norm, Positions, Transformer

OuterParts = tuple[Linear, Norm, Linear | None]
"""The token embedding, the final norm, and the output map unless it is tied."""


class Llama(Transformer):
    """Llama, Mistral, Qwen2 and their fine-tunes. Make one with `Llama.from_params`, or with `jaxctrl.load_model`."""

    config_type: ClassVar[Any] = LlamaConfig
    prefix: ClassVar[str] = "model."

    final_norm: Norm

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        modules = Modules(params, cls.prefix, layout)
        embedding, final_norm, unembedding = cls._outer_parts(modules, config)
        blocks = load_blocks(lambda layer: cls._block(modules, config, f"layers.{layer}."), config.depth)
        return cls(
            config=config, token_embedding=embedding, blocks=blocks, final_norm=final_norm, unembedding=unembedding
        )

    @classmethod
    def _outer_parts(cls, modules: Modules, config: Config) -> OuterParts:
        width = config.hidden_size
        vocab = config.vocab_size
        return (
            modules.linear("", width, False, embed_tokens=vocab),
            modules.norm("norm", width),
            None if config.tie_word_embeddings else modules.linear("", width, False, lm_head=vocab),
        )

    @classmethod
    def _block(cls, modules: Modules, config: Config, layer: str) -> Block:
        width = config.hidden_size
        inner = config.intermediate_size
        attention = f"{layer}self_attn."
        mlp = f"{layer}mlp."
        queries = config.num_attention_heads * config.head_width
        keys = config.key_heads * config.head_width
        biased = config.attention_bias or config.model_type == "qwen2"
        attention_in, mlp_in = cls._projections(queries, keys, inner)
        return Block(
            attention_norm=modules.norm(f"{layer}input_layernorm", width),
            attention_in=modules.linear(attention, width, biased, **attention_in),
            attention_out=modules.linear(attention, queries, config.attention_bias, o_proj=width),
            mlp_norm=modules.norm(f"{layer}post_attention_layernorm", width),
            mlp_in=modules.linear(mlp, width, config.mlp_bias, **mlp_in),
            mlp_out=modules.linear(mlp, inner, config.mlp_bias, down_proj=width),
        )

    @classmethod
    def _projections(cls, queries: int, keys: int, inner: int) -> tuple[dict[str, int], dict[str, int]]:
        """Returns the names and sizes of the maps into attention, and into the MLP."""
        return {"q_proj": queries, "k_proj": keys, "v_proj": keys}, {"gate_proj": inner, "up_proj": inner}

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        return jnp.where(positions[..., None] < self.context, embeddings, jnp.nan)

    def _run_block(self, block: Block, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        attended, entry = self._attend(block, self._normed(block.attention_norm, stream), attention)
        stream += attended
        return stream + self._mlp(block, self._normed(block.mlp_norm, stream)), entry

    def _attend(self, block: Block, inputs: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        config = self.config
        queries = config.num_attention_heads
        keys = config.key_heads
        turning, value = jnp.split(attention.heads(block.attention_in(inputs), queries + 2 * keys), [queries + keys], 1)
        frequencies = jnp.array([rotary.frequencies for rotary in config.rotaries], jnp.float32)[attention.layer]
        turned = rotated(
            self._before_turning(block, turning), attention.positions, frequencies, config.rotaries[0].factor
        )
        query, key = jnp.split(turned, [queries], axis=1)
        entry = KeyValue(key, value)
        return block.attention_out(attention(query * config.query_scale, entry, config.windows)), entry

    def _before_turning(self, block: Block, heads: Heads) -> Heads:
        """Gets the heads of the queries, and then those of the keys."""
        return heads

    def _mlp(self, block: Block, inputs: Columns) -> Columns:
        gate, content = jnp.split(block.mlp_in(inputs), 2)
        return block.mlp_out(ACTIVATIONS[self.config.hidden_act](gate) * content)

    def _normed(self, norm: Norm, stream: Columns) -> Columns:
        return norm.apply(stream, self.config.rms_norm_eps)

    def _leave(self, stream: Columns) -> Columns:
        return self._normed(self.final_norm, stream)
