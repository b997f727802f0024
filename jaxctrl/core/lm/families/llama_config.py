"""The configuration of the Llama family. What cannot be computed exactly is refused."""

import dataclasses
from typing import ClassVar, Self

from jaxctrl.core.lm.checked_weights import check_activation, config_fields, known_fields
from jaxctrl.core.lm.contract import Config, Fields
from jaxctrl.core.lm.rotary import Rotary, rope_fields
from jaxctrl.errors import require

_UNSUPPORTED = (
    "quantization_config",
    "rope_interleaved",
    "use_sliding_window",
    "use_mrope",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
)
_MISTRAL_WINDOW = 4096


@dataclasses.dataclass(frozen=True)
class LlamaConfig:
    """The fields of transformers' `LlamaConfig` that shape the computation, with its names and defaults.

    `windows` and `rotaries` are ours, and have an entry for each layer. A window of 0 is none.
    """

    model_types: ClassVar[tuple[str, ...]] = ("llama", "mistral", "qwen2")
    also_unsupported: ClassVar[tuple[str, ...]] = ()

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
    windows: tuple[int, ...] = ()
    rotaries: tuple[Rotary, ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        """Reads a config of transformers or its dictionary, and refuses what we cannot run."""
        if isinstance(config, cls):
            return config
        fields = cls._in_our_names(config_fields(config))
        self = cls(**known_fields(cls, fields))
        require(self.model_type in cls.model_types, f"This is a {self.model_type!r} model, not {cls.model_types[0]!r}.")
        check_activation(self.hidden_act)
        # Phi-3's repositories still point to the code that transformers took over.
        own_code = () if self.model_type == "phi3" else ("auto_map",)
        for option in (*_UNSUPPORTED, *cls.also_unsupported, *own_code):
            require(not fields.get(option), f"The option {option} is not supported. Choose a model without it.")
        require(
            self.num_attention_heads % self.key_heads == 0,
            "num_key_value_heads must divide num_attention_heads. Save or fetch the model again.",
        )
        windows, ropes = zip(*(self._layer(fields, layer) for layer in range(self.depth)), strict=True)
        # Past its original context, longrope turns all earlier positions anew, which a cache cannot follow.
        context = ropes[0].get("original_max_position_embeddings") if "long_factor" in ropes[0] else None
        rotaries = tuple(Rotary.of(rope, self.head_width) for rope in ropes)
        return dataclasses.replace(
            self, windows=windows, rotaries=rotaries, max_position_embeddings=context or self.max_position_embeddings
        )

    @classmethod
    def _in_our_names(cls, fields: Fields) -> Fields:
        return fields

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        """Returns a layer's window and rotary settings."""
        rope = rope_fields(fields)
        require(rope["partial_rotary_factor"] == 1, "Partial rotary positions are not supported for this family.")
        return (self.model_type == "mistral" and fields.get("sliding_window", _MISTRAL_WINDOW)) or 0, rope

    @property
    def depth(self) -> int:
        return self.num_hidden_layers

    @property
    def group(self) -> int:
        """How many heads share each key."""
        return self.num_attention_heads // self.key_heads

    @property
    def key_heads(self) -> int:
        """How many heads have keys and values."""
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_width(self) -> int:
        """The width of one head."""
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def query_scale(self) -> float:
        """What multiplies the scores of attention."""
        return self.head_width**-0.5
