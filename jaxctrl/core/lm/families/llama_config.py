"""The configuration of the Llama family. What cannot be computed exactly is refused."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.lm.checked_weights import check_activation, config_fields, known_fields
from jaxctrl.errors import JaxctrlError, require

LLAMA_TYPES = ("llama", "mistral", "qwen2")
_UNSUPPORTED = ("quantization_config", "rope_interleaved", "use_sliding_window", "use_mrope", "auto_map")
_MISTRAL_WINDOW = 4096


@dataclasses.dataclass(frozen=True)
class LlamaConfig:
    """The fields of transformers' `LlamaConfig` that shape the computation, with its names and defaults."""

    model_type: str = "llama"
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    frequencies: tuple[float, ...] = ()

    @classmethod
    def of(cls, config: Any) -> Self:
        if isinstance(config, cls):
            return config
        fields = config_fields(config)
        self = cls(**known_fields(cls, fields))
        require(self.model_type in LLAMA_TYPES, f"This is a {self.model_type!r} model, not one of the Llama family.")
        check_activation(self.hidden_act)
        for option in _UNSUPPORTED:
            require(not fields.get(option), f"The option {option} is not supported. Choose a model without it.")
        require(
            self.num_attention_heads % self.key_heads == 0,
            "num_key_value_heads must divide num_attention_heads. Save or fetch the model again.",
        )
        # Until a text outgrows Mistral's sliding window, its attention is the ordinary one.
        window = fields.get("sliding_window", _MISTRAL_WINDOW) if self.model_type == "mistral" else None
        context = min(self.max_position_embeddings, window or self.max_position_embeddings)
        rope = {name: fields[name] for name in ("rope_theta", "partial_rotary_factor") if name in fields}
        rope |= fields.get("rope_parameters") or fields.get("rope_scaling") or {}
        frequencies = tuple(_frequencies(rope, self.head_width).tolist())
        return dataclasses.replace(self, max_position_embeddings=context, frequencies=frequencies)

    @property
    def depth(self) -> int:
        return self.num_hidden_layers

    @property
    def group(self) -> int:
        return self.num_attention_heads // self.key_heads

    @property
    def cached_floats(self) -> int:
        return 2 * self.depth * self.key_heads * self.head_width

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def _frequencies(rope: dict[str, Any], head_width: int) -> Float[np.ndarray, "half_head"]:
    """The angle that each pair of features turns by from one position to the next."""
    kind = rope.get("rope_type", rope.get("type", "default"))
    require(rope.get("partial_rotary_factor", 1) == 1, "Partial rotary positions are not supported.")
    plain = rope.get("rope_theta", 10_000.0) ** -(np.arange(0, head_width, 2) / head_width)
    try:
        if kind == "default":
            return plain
        if kind == "linear":
            return plain / rope["factor"]
        if kind == "llama3":
            turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
    except KeyError as error:
        raise JaxctrlError(f"The config's rotary scaling lacks {error}. Save or fetch the model again.") from None
    raise JaxctrlError(f"The rotary scaling {kind!r} is not supported. Known: default, linear, llama3.")
