"""Qwen3: a Llama with RMS norms on each head's queries and keys."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxctrl.core.lm.attention import Heads
from jaxctrl.core.lm.contract import Config
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.modules import Modules
from jaxctrl.core.lm.transformer import Block
from jaxctrl.core.numerics import arange


@dataclasses.dataclass(frozen=True)
class Qwen3Config(LlamaConfig):
    """The config of Qwen3."""

    model_types = ("qwen3",)

    head_dim: int = 128
    max_position_embeddings: int = 32768


class Qwen3(Llama):
    """Qwen3: a Llama that normalises its queries and keys."""

    config_type: ClassVar[Any] = Qwen3Config

    @classmethod
    def _block(cls, modules: Modules, config: Config, layer: str) -> Block:
        norms = {name: modules.norm(f"{layer}self_attn.{name}", config.head_width) for name in ("q_norm", "k_norm")}
        return super()._block(modules, config, layer)._replace(more=norms)

    def _before_turning(self, block: Block, heads: Heads) -> Heads:
        is_query = arange(heads.shape[1])[:, None] < self.config.num_attention_heads
        scale = jnp.where(is_query, block.more["q_norm"].scale[None], block.more["k_norm"].scale[None])
        mean_square = jnp.square(heads).mean(axis=-1, keepdims=True)
        return heads * jax.lax.rsqrt(mean_square + self.config.rms_norm_eps) * scale[None, :, None]
