"""transformers' own Flax GPT-2 modules, unchanged, behind the language-model contract."""

import dataclasses
from types import ModuleType
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core.lm.cache import Cache, KeyValue, Layers
from jaxctrl.core.lm.contract import Config, LanguageModel, Offset, Prefill, Weights
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config, GPT2Weights
from jaxctrl.core.lm.transformer import require_tied
from jaxctrl.core.numerics import einsum, precision_scope
from jaxctrl.errors import JaxctrlError, require


def flax_gpt2_module() -> ModuleType:
    """Imports transformers' Flax GPT-2, or says how to get it."""
    try:
        from transformers.models.gpt2 import modeling_flax_gpt2
    except ImportError:
        raise JaxctrlError(
            "The transformers backend needs FlaxGPT2LMHeadModel, which transformers 5 dropped. "
            "Run `pip install 'transformers>=4.57,<5'`, or use the default backend."
        ) from None
    return modeling_flax_gpt2


class TransformersGPT2(LanguageModel):
    """Runs the blocks of a `FlaxGPT2LMHeadModel`. Slower than `GPT2`, and the oracle for it."""

    config: GPT2Config = struct.field(pytree_node=False)
    params: dict[str, Any]
    unembedding: Float[Array, "vocab width"] | None

    @classmethod
    def from_params(cls, params: Weights, config: Config) -> Self:
        """Takes the same weights and config as `GPT2.from_params`."""
        flax_gpt2_module()
        config = GPT2Config.of(config)
        require(
            config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx and not config.norms_last,
            "transformers' Flax GPT-2 lacks this model's attention scaling or norms. Use the default backend.",
        )
        weights = GPT2Weights(params, config)

        def norm(name: str) -> dict[str, Any]:
            return dict(zip(("scale", "bias"), weights.norm(name), strict=True))

        def linears(layer: int, module: str, *names: str) -> dict[str, Any]:
            return {
                name: dict(zip(("kernel", "bias"), weights.linear(layer, f"{module}.{name}"), strict=True))
                for name in names
            }

        tree: dict[str, PyTree] = {
            "wte": weights.embedding("wte", config.vocab_size),
            "wpe": weights.embedding("wpe", config.n_positions),
            "ln_f": norm("ln_f"),
            "h": [
                {
                    "ln_1": norm(f"h.{layer}.ln_1"),
                    "attn": linears(layer, "attn", "c_attn", "c_proj"),
                    "ln_2": norm(f"h.{layer}.ln_2"),
                    "mlp": linears(layer, "mlp", "c_fc", "c_proj"),
                }
                for layer in range(config.n_layer)
            ],
        }
        if config.tie_word_embeddings:
            require_tied(params, tree["wte"])
        return cls(config, *jax.tree.map(lambda array: jnp.asarray(array, jnp.float32), (tree, weights.unembedding())))

    @property
    def width(self) -> int:
        return self.config.n_embd

    @property
    def depth(self) -> int:
        return self.config.n_layer

    @property
    def vocab_size(self) -> int:
        return self.config.vocab_size

    @property
    def context(self) -> int:
        return self.config.n_positions

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        return jnp.take(self.params["wte"], tokens, axis=0)

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        return einsum("bv,vd->bd", probs, self.params["wte"])

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        return einsum("...d,vd->...v", hidden, self.params["wte"] if self.unembedding is None else self.unembedding)

    def prefill(self, tokens: Int[Array, "rows positions"], offset: Offset | None = None) -> Prefill:
        rows, positions = tokens.shape
        nothing = jnp.zeros((rows, self.config.n_head, 0, self.width // self.config.n_head), jnp.float32)
        stream = self.embed(tokens) + self.params["wpe"][None, :positions]
        past = (KeyValue(nothing, nothing),) * self.config.n_layer
        return self._run_blocks(stream, past, jnp.zeros((rows, 0), bool), offset, 0)

    def step(
        self, embedding: Float[Array, "rows width"], cache: Cache, offset: Offset | None = None, first_layer: int = 0
    ) -> tuple[Float[Array, "rows width"], Layers]:
        if first_layer == 0:
            embedding += jnp.take(self.params["wpe"], cache.length, axis=0, mode="fill")
        hidden, entry, _ = self._run_blocks(
            embedding[:, None], cache.merged().layers, cache.visible(), offset, first_layer
        )
        return hidden[:, 0], entry

    def _run_blocks(
        self,
        stream: Float[Array, "rows positions width"],
        past: Layers,
        visible: Bool[Array, "rows capacity"],
        offset: Offset | None,
        first_layer: int,
    ) -> Prefill:
        # Flax's cache has one write index for all rows, so new positions go after the whole buffer
        # and the mask hides each row's unused slots. `n_positions` only sizes the causal mask.
        capacity = visible.shape[1]
        positions = stream.shape[1]
        modules = flax_gpt2_module()
        sized = dataclasses.replace(self.config, n_positions=capacity + positions)
        block = modules.FlaxGPT2Block(modules.GPT2Config(**dataclasses.asdict(sized)))
        mask = jnp.pad(visible, ((0, 0), (0, positions)), constant_values=True)
        entries = []
        streams = []
        for layer, layer_past in enumerate(past, start=first_layer):
            params = self.params["h"][layer]
            if offset is not None:
                stream += offset[layer].reshape(offset.shape[1], -1, self.width)
            streams.append(stream)
            key, value = (jnp.pad(x.swapaxes(1, 2), ((0, 0), (0, positions), (0, 0), (0, 0))) for x in layer_past)
            cache = {"attn": {"cached_key": key, "cached_value": value, "cache_index": jnp.int32(capacity)}}
            with precision_scope(), jax.numpy_rank_promotion("allow"):
                (stream,), written = block.apply({"params": params, "cache": cache}, stream, mask, mutable=["cache"])
            buffers = (written["cache"]["attn"][name] for name in ("cached_key", "cached_value"))
            entries.append(KeyValue(*(buffer[:, capacity:].swapaxes(1, 2) for buffer in buffers)))
        hidden: Any = stream
        if first_layer + len(past) == self.depth:
            hidden = nn.LayerNorm(self.config.layer_norm_epsilon).apply({"params": self.params["ln_f"]}, stream)
        return Prefill(hidden, tuple(entries), tuple(streams))


def is_flax_gpt2(model: object) -> bool:
    """Tells whether this is a `FlaxGPT2LMHeadModel`, without importing transformers."""
    return any(cls.__name__ == "FlaxGPT2LMHeadModel" for cls in type(model).__mro__)


def as_language_model(model: Any) -> LanguageModel:
    """Puts a `FlaxGPT2LMHeadModel` behind the contract, and returns any other model as it is."""
    if not is_flax_gpt2(model):
        return model
    with jax.ensure_compile_time_eval():
        return TransformersGPT2.from_params(model.params, model.config)
