"""Phi-1.5 and Phi-2: GPT-NeoX's block, in which attention and the MLP share one norm."""

import dataclasses

from jaxctrl.core.lm.contract import Config, Fields
from jaxctrl.core.lm.families.gpt_neox import GPTNeoX, GPTNeoXConfig
from jaxctrl.core.lm.families.llama import OuterParts
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.rotary import rope_fields
from jaxctrl.core.lm.transformer import Block


@dataclasses.dataclass(frozen=True)
class Phi2Config(GPTNeoXConfig):
    """The config of Phi-2."""

    model_types = ("phi",)
    also_unsupported = ("qk_layernorm", "tie_word_embeddings")

    hidden_act: str = "gelu_new"

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        return 0, rope_fields(fields, partial_rotary_factor=0.5)


class Phi2(GPTNeoX):
    """Phi-2, whose attention and MLP read the same input."""

    config_type = Phi2Config
    prefix = "model."

    @classmethod
    def _outer_parts(cls, modules: Modules, config: Config) -> OuterParts:
        width = config.hidden_size
        vocab = config.vocab_size
        return (
            modules.linear("", width, False, embed_tokens=vocab),
            modules.norm("final_layernorm", width, biased=True),
            modules.linear("", width, True, lm_head=vocab),
        )

    @classmethod
    def _block(cls, modules: Modules, config: Config, layer: str) -> Block:
        width = config.hidden_size
        inner = config.intermediate_size
        attention = f"{layer}self_attn."
        queries = config.num_attention_heads * config.head_width
        keys = config.key_heads * config.head_width
        norm = modules.norm(f"{layer}input_layernorm", width, biased=True)
        return Block(
            attention_norm=norm,
            attention_in=modules.linear(attention, width, True, q_proj=queries, k_proj=keys, v_proj=keys),
            attention_out=modules.linear(attention, queries, True, dense=width),
            mlp_norm=norm,
            mlp_in=modules.linear(f"{layer}mlp.", width, True, fc1=inner),
            mlp_out=modules.linear(f"{layer}mlp.", inner, True, fc2=width),
        )
