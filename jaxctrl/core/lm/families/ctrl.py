"""CTRL (Keskar et al. 2019): a GPT-2 with sinusoidal positions, scaled embeddings, ReLU and a bias on its logits."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctrl.core.lm.checked_weights import config_fields, known_fields
from jaxctrl.core.lm.contract import Config, Weights
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.core.lm.layers import load_blocks
from jaxctrl.core.lm.linear import Layout, Linear
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.transformer import Block, Columns, Positions


@dataclasses.dataclass(frozen=True)
class CTRLConfig(GPT2Config):
    """CTRL's config, in which only the final norm's epsilon can be set."""

    model_type: str = "ctrl"
    vocab_size: int = 246_534
    n_positions: int = 256
    n_embd: int = 1280
    n_layer: int = 48
    n_head: int = 16
    dff: int = 8192
    final_epsilon: float = 1e-6

    @classmethod
    def of(cls, config: Config) -> Self:
        if isinstance(config, cls):
            return config
        self = cls(**known_fields(cls, {"layer_norm_epsilon": 1e-6, **config_fields(config)}))
        return dataclasses.replace(
            self, activation_function="relu", layer_norm_epsilon=1e-6, final_epsilon=self.layer_norm_epsilon
        )


class CTRL(GPT2):
    """Salesforce's CTRL. Its `position_embedding` has one row: the frequencies."""

    config_type = CTRLConfig

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        modules = Modules(params, "transformer.", layout)
        width = config.n_embd
        vocab = config.vocab_size

        def block(layer: int) -> Block:
            attention = f"h.{layer}.multi_head_attention."
            mlp = f"h.{layer}.ffn."
            return Block(
                attention_norm=modules.norm(f"h.{layer}.layernorm1", width, biased=True),
                attention_in=modules.linear(attention, width, True, Wq=width, Wk=width, Wv=width),
                attention_out=modules.linear(attention, width, True, dense=width),
                mlp_norm=modules.norm(f"h.{layer}.layernorm2", width, biased=True),
                mlp_in=modules.linear(mlp, width, True, **{"0": config.dff}),
                mlp_out=modules.linear(mlp, config.dff, True, **{"2": width}),
            )

        frequencies: Any = np.float32(10_000) ** -(np.arange(0, width, 2, dtype=np.float32)[None] / width)
        words = modules.read("w.weight", (vocab, width))
        bias = modules.read("lm_head.bias", (vocab,))
        return cls(
            config=config,
            token_embedding=Linear.create(words, bias, layout),
            position_embedding=frequencies,
            blocks=load_blocks(block, config.n_layer),
            final_norm=modules.norm("layernorm", width, biased=True),
            unembedding=None if config.tie_word_embeddings else modules.linear("", width, True, lm_head=vocab),
        )

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        angles = positions[..., None].astype(jnp.float32) * self.position_embedding[None]
        placed = embeddings * self.width**0.5 + jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        return jnp.where(positions[..., None] < self.context, placed, jnp.nan)

    def _leave(self, stream: Columns) -> Columns:
        return stream if self.final_norm is None else self.final_norm.apply(stream, self.config.final_epsilon)
