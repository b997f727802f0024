"""Gemma 2: a Llama with two more norms in each block, scaled embeddings, sliding windows, and capped scores."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.contract import Config, Fields, Weights
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.linear import Layout
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.rotary import rope_fields
from jaxctrl.core.lm.transformer import Block, Columns, Norm, Positions
from jaxctrl.core.numerics import soft_capped


@dataclasses.dataclass(frozen=True)
class GemmaConfig(LlamaConfig):
    """What Gemma 2 and 3 share. A cap of 0 is none."""

    num_attention_heads: int = 8
    num_key_value_heads: int = 4
    head_dim: int = 256
    tie_word_embeddings: bool = True
    query_pre_attn_scalar: float = 256.0
    sliding_window: int = 4096
    sliding_window_pattern: int = 2
    attention_cap: float = 0.0
    logit_cap: float = 0.0

    @classmethod
    def _in_our_names(cls, fields: Fields) -> Fields:
        return {**fields, "hidden_act": fields.get("hidden_activation") or "gelu_pytorch_tanh"}

    def _slides(self, fields: Fields, layer: int) -> bool:
        kinds = fields.get("layer_types")
        return kinds[layer] == "sliding_attention" if kinds else (layer + 1) % self.sliding_window_pattern > 0

    @property
    def query_scale(self) -> float:
        return self.query_pre_attn_scalar**-0.5


@dataclasses.dataclass(frozen=True)
class Gemma2Config(GemmaConfig):
    """The config of Gemma 2."""

    model_types = ("gemma2",)

    vocab_size: int = 256_000
    max_position_embeddings: int = 8192

    @classmethod
    def _in_our_names(cls, fields: Fields) -> Fields:
        rest = dict(super()._in_our_names(fields))
        attention = rest.pop("attn_logit_softcapping", 50.0)
        logits = rest.pop("final_logit_softcapping", 30.0)
        return rest | {"attention_cap": attention, "logit_cap": logits}

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        return self.sliding_window * self._slides(fields, layer), rope_fields(fields)


class Gemma2(Llama):
    """Gemma 2: a Llama with more norms, capped logits and sliding windows."""

    config_type: ClassVar[Any] = Gemma2Config

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        """Adds 1 to each norm's scale, which the files hold without it."""

        def restored(part: Any) -> Any:
            return Norm(part.scale + 1) if isinstance(part, Norm) else part

        return jax.tree.map(
            restored, super()._from_weights(params, config, layout), is_leaf=lambda part: isinstance(part, Norm)
        )

    @classmethod
    def _block(cls, modules: Modules, config: Config, layer: str) -> Block:
        block = super()._block(modules, config, layer)
        before, after = (
            modules.norm(f"{layer}{side}_feedforward_layernorm", config.hidden_size) for side in ("pre", "post")
        )
        more = (block.more or {}) | {"after_attention": block.mlp_norm, "after_mlp": after}
        return block._replace(mlp_norm=before, more=more)

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        return soft_capped(super().logits(hidden), self.config.logit_cap)

    def logits_of(
        self, hidden: Float[Array, "rows width"], tokens: Int[Array, "rows count"]
    ) -> Float[Array, "rows count"]:
        return soft_capped(super().logits_of(hidden, tokens), self.config.logit_cap)

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        return super()._enter(embeddings * self.width**0.5, positions)

    def _attend(self, block: Block, inputs: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        attended, entry = super()._attend(block, inputs, attention._replace(cap=self.config.attention_cap))
        return self._normed(block.more["after_attention"], attended), entry

    def _mlp(self, block: Block, inputs: Columns) -> Columns:
        return self._normed(block.more["after_mlp"], super()._mlp(block, inputs))
