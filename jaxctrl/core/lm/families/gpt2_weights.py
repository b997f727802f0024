"""GPT-2's configuration and weights, read from any of the layouts that transformers has used."""

import dataclasses
from typing import Self

import numpy as np
from flax import traverse_util

from jaxctrl.core.lm.checked_weights import CheckedWeights, check_activation, config_fields, known_fields
from jaxctrl.core.lm.contract import Config, Weights
from jaxctrl.errors import require

GPT_TYPES = ("gpt2", "openai-gpt")
_ORIGINAL_NAMES = {"wte": "tokens_embed", "wpe": "positions_embed"}


@dataclasses.dataclass(frozen=True)
class GPT2Config:
    """The fields of transformers' `GPT2Config` that shape the computation, with its names and defaults."""

    model_type: str = "gpt2"
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    activation_function: str = "gelu_new"
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True

    @classmethod
    def of(cls, config: Config) -> Self:
        """Reads a transformers config, or the dictionary in a `config.json`."""
        if isinstance(config, cls):
            return config
        fields = config_fields(config)
        self = cls(**known_fields(cls, fields))
        require(self.model_type in GPT_TYPES, f"This is a {self.model_type!r} model, not a GPT-2.")
        require(not fields.get("add_cross_attention"), "Cross-attention is not supported: use a plain GPT-2.")
        if self.norms_last and fields.get("afn", "gelu") != "gelu":
            self = dataclasses.replace(self, activation_function=fields["afn"])
        check_activation(self.activation_function)
        return self

    group = 1

    @property
    def windows(self) -> tuple[int, ...]:
        """Of each layer's attention. GPT-2 has none."""
        return ()

    @property
    def depth(self) -> int:
        return self.n_layer

    @property
    def key_heads(self) -> int:
        return self.n_head

    @property
    def head_width(self) -> int:
        return self.n_embd // self.n_head

    @property
    def norms_last(self) -> bool:
        """The original GPT normalises after each residual sum, and has no final norm."""
        return self.model_type == "openai-gpt"


class GPT2Weights:
    """Reads one tensor at a time, checking its shape, from a PyTorch state dict or a Flax parameter tree."""

    def __init__(self, params: Weights, config: GPT2Config) -> None:
        self._is_flax = not any("." in name for name in params)
        flat = traverse_util.flatten_dict(dict(params), sep=".") if self._is_flax else params
        self._weights = CheckedWeights(flat, "transformer.")
        self.config = config

    def embedding(self, name: str, entries: int) -> np.ndarray:
        """Returns an embedding of so many entries."""
        name = _ORIGINAL_NAMES[name] if self.config.norms_last else name
        return self._read(name, "embedding", (entries, self.config.n_embd))

    def unembedding(self) -> np.ndarray | None:
        """Returns the [vocab, width] output matrix, or None if it is the token embedding."""
        if self.config.tie_word_embeddings:
            return None
        shape = (self.config.vocab_size, self.config.n_embd)
        return self._read("lm_head", "kernel", shape, transposed=self._is_flax)

    def norm(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns a norm's scale and bias."""
        shape = (self.config.n_embd,)
        return self._read(name, "scale", shape), self._read(name, "bias", shape)

    def linear(self, layer: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns an [outputs, inputs] matrix and its bias."""
        width = self.config.n_embd
        inner = self.config.n_inner or 4 * width
        shape = {
            "attn.c_attn": (3 * width, width),
            "attn.c_proj": (width, width),
            "mlp.c_fc": (inner, width),
            "mlp.c_proj": (width, inner),
        }[name]
        path = f"h.{layer}.{name}"
        return self._read(path, "kernel", shape, transposed=not self._is_flax), self._read(path, "bias", shape[:1])

    def _read(self, module: str, flax_name: str, shape: tuple[int, ...], transposed: bool = False) -> np.ndarray:
        name = f"{module}.{flax_name if self._is_flax or flax_name == 'bias' else 'weight'}"
        return self._weights.read(name, shape, transposed)
