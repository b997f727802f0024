"""GPT-NeoX, which Pythia is: layer norms, partial rotary positions, and attention in parallel with the MLP."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import KeyValue
from jaxctrl.core.lm.contract import Config, Fields
from jaxctrl.core.lm.families.llama import Llama, OuterParts
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.rotary import rope_fields
from jaxctrl.core.lm.transformer import ACTIVATIONS, Block, Columns

_OUR_NAMES = {"layer_norm_eps": "rms_norm_eps", "rotary_pct": "partial_rotary_factor", "rotary_emb_base": "rope_theta"}


@dataclasses.dataclass(frozen=True)
class GPTNeoXConfig(LlamaConfig):
    """The config of GPT-NeoX and Pythia."""

    model_types = ("gpt_neox",)

    hidden_act: str = "gelu"
    rms_norm_eps: float = 1e-5
    attention_bias: bool = True
    use_parallel_residual: bool = True

    @classmethod
    def _in_our_names(cls, fields: Fields) -> Fields:
        return {**{ours: fields[theirs] for theirs, ours in _OUR_NAMES.items() if theirs in fields}, **fields}

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        return 0, rope_fields(fields, partial_rotary_factor=0.25)


class GPTNeoX(Llama):
    """GPT-NeoX and Pythia."""

    config_type: ClassVar[Any] = GPTNeoXConfig
    prefix: ClassVar[str] = "gpt_neox."

    @classmethod
    def _outer_parts(cls, modules: Modules, config: Config) -> OuterParts:
        width = config.hidden_size
        vocab = config.vocab_size
        output = {"lm_head" if "lm_head.weight" in modules.names else "embed_out": vocab}
        return (
            modules.linear("", width, False, embed_in=vocab),
            modules.norm("final_layer_norm", width, biased=True),
            None if config.tie_word_embeddings else modules.linear("", width, False, **output),
        )

    @classmethod
    def _block(cls, modules: Modules, config: Config, layer: str) -> Block:
        width = config.hidden_size
        inner = config.intermediate_size
        biased = config.attention_bias
        # The files hold each head's query, key and value together.
        order = np.arange(3 * width).reshape(config.num_attention_heads, 3, -1).swapaxes(0, 1).ravel()
        return Block(
            attention_norm=modules.norm(f"{layer}input_layernorm", width, biased=True),
            attention_in=modules.linear(f"{layer}attention.", width, biased, order, query_key_value=3 * width),
            attention_out=modules.linear(f"{layer}attention.", width, biased, dense=width),
            mlp_norm=modules.norm(f"{layer}post_attention_layernorm", width, biased=True),
            mlp_in=modules.linear(f"{layer}mlp.", width, True, dense_h_to_4h=inner),
            mlp_out=modules.linear(f"{layer}mlp.", inner, True, dense_4h_to_h=width),
        )

    def _run_block(self, block: Block, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        if not self.config.use_parallel_residual:
            return super()._run_block(block, stream, attention)
        attended, entry = self._attend(block, self._normed(block.attention_norm, stream), attention)
        return stream + attended + self._mlp(block, self._normed(block.mlp_norm, stream)), entry

    def _mlp(self, block: Block, inputs: Columns) -> Columns:
        return block.mlp_out(ACTIVATIONS[self.config.hidden_act](block.mlp_in(inputs)))
