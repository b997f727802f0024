"""GPT-2's configuration and weights, read from any of the layouts that transformers has used."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np
from flax import traverse_util

from jaxctrl.errors import require

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class GPT2Config:
    """The fields of transformers' `GPT2Config` that shape the computation, with its names and defaults."""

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
    def of(cls, config: Any) -> Self:
        """Reads a transformers config, or the dictionary in a `config.json`."""
        if isinstance(config, cls):
            return config
        fields = config if isinstance(config, Mapping) else config.to_dict()
        kind = fields.get("model_type", "gpt2")
        require(kind == "gpt2", f"This is a {kind!r} model. Choose a GPT-2 or a fine-tune of one.")
        require(not fields.get("add_cross_attention"), "Cross-attention is not supported: use a plain GPT-2.")
        self = cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields})
        require(
            self.activation_function in ACTIVATIONS,
            f"The activation {self.activation_function!r} is not supported. Known: {', '.join(ACTIVATIONS)}.",
        )
        return self


class GPT2Weights:
    """Reads one tensor at a time, checking its shape, from a PyTorch state dict or a Flax parameter tree."""

    def __init__(self, params: Mapping[str, Any], config: GPT2Config) -> None:
        self._is_flax = not any("." in name for name in params)
        self._tensors = traverse_util.flatten_dict(dict(params), sep=".") if self._is_flax else params
        self._names = {name.removeprefix("transformer."): name for name in self._tensors}
        self.config = config

    def embedding(self, name: str, entries: int) -> np.ndarray:
        return self._read(name, "embedding", (entries, self.config.n_embd))

    def unembedding(self) -> np.ndarray | None:
        """The [vocab, width] output matrix, or None if it is the token embedding."""
        if self.config.tie_word_embeddings:
            return None
        shape = (self.config.vocab_size, self.config.n_embd)
        return self._read("lm_head", "kernel", shape, transposed=self._is_flax)

    def norm(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        shape = (self.config.n_embd,)
        return self._read(name, "scale", shape), self._read(name, "bias", shape)

    def linear(self, layer: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        """An [outputs, inputs] matrix and its bias."""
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
        remedy = "The weights and the config must come from the same GPT-2."
        require(name in self._names, f"The weights lack {name}. {remedy}")
        tensor = np.asarray(self._tensors[self._names[name]])
        tensor = tensor.T if transposed else tensor
        require(tensor.shape == shape, f"{name} has shape {tensor.shape}, but the config gives {shape}. {remedy}")
        return tensor
