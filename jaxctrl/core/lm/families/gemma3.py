"""Gemma 3's text models: Qwen3's norms, two more in each block, scaled embeddings, and mostly sliding windows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
from jaxtyping import Array, Float

from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.families.qwen3 import Qwen3
from jaxctrl.core.lm.linear import Layout
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.rotary import rope_fields
from jaxctrl.core.lm.transformer import Block, Columns, Norm, Positions


@dataclasses.dataclass(frozen=True)
class Gemma3Config(LlamaConfig):
    model_types = ("gemma3_text",)

    vocab_size: int = 262_208
    num_attention_heads: int = 8
    num_key_value_heads: int = 4
    head_dim: int = 256
    max_position_embeddings: int = 131_072
    tie_word_embeddings: bool = True
    query_pre_attn_scalar: float = 256.0
    sliding_window: int = 4096
    sliding_window_pattern: int = 6

    @classmethod
    def _in_our_names(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**fields, "hidden_act": fields.get("hidden_activation") or "gelu_pytorch_tanh"}

    def _layer(self, fields: Mapping[str, Any], layer: int) -> tuple[int, dict[str, Any]]:
        kinds = fields.get("layer_types")
        slides = kinds[layer] == "sliding_attention" if kinds else (layer + 1) % self.sliding_window_pattern > 0
        own = (fields.get("rope_parameters") or {}).get("sliding_attention" if slides else "full_attention")
        if slides:
            return self.sliding_window, rope_fields(
                {"rope_theta": fields.get("rope_local_base_freq"), "rope_parameters": own}
            )
        return 0, rope_fields({**fields, "rope_parameters": own}, rope_theta=1e6)

    @property
    def query_scale(self) -> float:
        return self.query_pre_attn_scalar**-0.5


class Gemma3(Qwen3):
    config_type = Gemma3Config

    @classmethod
    def _from_weights(cls, params: Mapping[str, Any], config: Any, layout: Layout) -> Self:
        """The files hold each norm's scale less 1."""

        def restored(part: Any) -> Any:
            return Norm(part.scale + 1) if isinstance(part, Norm) else part

        return jax.tree.map(
            restored, super()._from_weights(params, config, layout), is_leaf=lambda part: isinstance(part, Norm)
        )

    @classmethod
    def _block(cls, modules: Modules, config: Any, layer: str) -> Block:
        block = super()._block(modules, config, layer)
        before, after = (
            modules.norm(f"{layer}{side}_feedforward_layernorm", config.hidden_size) for side in ("pre", "post")
        )
        return block._replace(
            mlp_norm=before, more=block.more | {"after_attention": block.mlp_norm, "after_mlp": after}
        )

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        return super()._enter(embeddings * self.width**0.5, positions)

    def _attend(self, block: Block, inputs: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        attended, entry = super()._attend(block, inputs, attention)
        return self._normed(block.more["after_attention"], attended), entry

    def _mlp(self, block: Block, inputs: Columns) -> Columns:
        return self._normed(block.more["after_mlp"], super()._mlp(block, inputs))
