"""GPT-Neo: a GPT-2 whose attention is unscaled, and in some layers local."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxctrl.core.lm.checked_weights import check_activation, config_fields, known_fields
from jaxctrl.core.lm.contract import Config, Weights
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.core.lm.layers import load_blocks
from jaxctrl.core.lm.linear import Layout
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.transformer import Block
from jaxctrl.errors import require

_OUR_NAMES = {
    "max_position_embeddings": "n_positions",
    "hidden_size": "n_embd",
    "num_layers": "n_layer",
    "num_heads": "n_head",
    "intermediate_size": "n_inner",
}


@dataclasses.dataclass(frozen=True)
class GPTNeoConfig(GPT2Config):
    """The config of GPT-Neo."""

    n_positions: int = 2048
    n_embd: int = 2048
    n_layer: int = 24
    n_head: int = 16
    scale_attn_weights: bool = False
    window_size: int = 256
    is_local: tuple[bool, ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        if isinstance(config, cls):
            return config
        fields = {_OUR_NAMES.get(name, name): value for name, value in config_fields(config).items()}
        self = cls(**known_fields(cls, fields))
        check_activation(self.activation_function)
        groups = fields.get("attention_types") or [[["global", "local"], 12]]
        kinds = [kind for pattern, repeats in groups for kind in pattern * repeats]
        require(len(kinds) == self.n_layer, "attention_types must name every layer. Save or fetch the model again.")
        return dataclasses.replace(self, is_local=tuple(kind == "local" for kind in kinds))

    @property
    def windows(self) -> tuple[int, ...]:
        """Each layer's window, or 0 for none."""
        return tuple(self.window_size if is_local else 0 for is_local in self.is_local)


class GPTNeo(GPT2):
    """GPT-Neo: a GPT-2 in which some layers see only a window."""

    config_type = GPTNeoConfig

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        modules = Modules(params, "transformer.", layout)
        width = config.n_embd
        vocab = config.vocab_size
        inner = config.n_inner or 4 * width

        def block(layer: int) -> Block:
            attention = f"h.{layer}.attn.attention."
            mlp = f"h.{layer}.mlp."
            return Block(
                attention_norm=modules.norm(f"h.{layer}.ln_1", width, biased=True),
                attention_in=modules.linear(attention, width, False, q_proj=width, k_proj=width, v_proj=width),
                attention_out=modules.linear(attention, width, True, out_proj=width),
                mlp_norm=modules.norm(f"h.{layer}.ln_2", width, biased=True),
                mlp_in=modules.linear(mlp, width, True, c_fc=inner),
                mlp_out=modules.linear(mlp, inner, True, c_proj=width),
            )

        positions: Any = modules.read("wpe.weight", (config.n_positions, width)).astype(np.float32)
        return cls(
            config=config,
            token_embedding=modules.linear("", width, False, wte=vocab),
            position_embedding=positions,
            blocks=load_blocks(block, config.n_layer),
            final_norm=modules.norm("ln_f", width, biased=True),
            unembedding=None if config.tie_word_embeddings else modules.linear("", width, False, lm_head=vocab),
        )
