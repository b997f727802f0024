"""What the tuned models share. They are written for one-token steps that are differentiated by the cache."""

import functools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import Cache, KeyValue
from jaxctrl.core.lm.contract import LanguageModel, Model, Offset, Prefill
from jaxctrl.core.lm.linear import Layout, Linear, on_devices, to_columns, to_rows
from jaxctrl.core.lm.stacked_cache import Stack, StackedCache, StackedView
from jaxctrl.core.numerics import arange, einsum
from jaxctrl.errors import require

Columns = Float[Array, "_features columns"]
Positions = Int[Array, "rows positions"]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": jax.nn.gelu,
    "gelu_fast": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
ACTIVATIONS = {name: jax.checkpoint(function, prevent_cse=False) for name, function in _ACTIVATIONS.items()}
"""A backward pass computes them again, which costs less than storing their five parts for each layer."""

_LOADING_THREADS = 2


class Norm(NamedTuple):
    """Layer norm; or without a bias, RMS norm."""

    scale: Float[Array, "width"]
    bias: Float[Array, "width"] | None = None

    def apply(self, stream: Columns, epsilon: float) -> Columns:
        centred = stream if self.bias is None else stream - stream.mean(axis=0, keepdims=True)
        normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=0, keepdims=True) + epsilon)
        scaled = normed * self.scale[:, None]
        return scaled if self.bias is None else scaled + self.bias[:, None]


class Block(NamedTuple):
    """`more` holds whatever else a family has in each layer."""

    attention_norm: Norm
    attention_in: Linear
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear
    more: Any = None


def _map_parts(on_linear: Callable[..., Any], on_array: Callable[..., Any], *trees: Any) -> Any:
    def apply(*parts: Any) -> Any:
        return (on_linear if isinstance(parts[0], Linear) else on_array)(*parts)

    return jax.tree.map(apply, *trees, is_leaf=lambda part: isinstance(part, Linear))


def load_blocks(read_block: Callable[[int], Any], depth: int) -> Any:
    """One block, each of whose parts holds all layers. A block is any pytree of arrays and `Linear` maps."""
    with ThreadPoolExecutor(_LOADING_THREADS) as pool:
        blocks = pool.map(read_block, range(depth))
        return _map_parts(lambda *maps: Linear.stacked(maps), lambda *arrays: np.stack(arrays), *blocks)


def require_tied(params: Mapping[str, Any], embedding: Any) -> None:
    """Refuses an output matrix that the config would have ignored. Versions of transformers differ on which wins."""
    for name in {"lm_head.weight", "embed_out.weight"} & set(params):
        require(
            np.array_equal(np.asarray(params[name]).astype(embedding.dtype), embedding),
            f"The config ties {name} to the token embedding, but the weights differ. "
            'To use both, set "tie_word_embeddings": false in config.json.',
        )


def with_transposes(model: Model) -> Model:
    """The model with a transposed copy of each matrix, with which gradients on a CPU take a fifth less time.

    The copies double its memory, and do not follow a change to the weights: train the model without them. On an
    accelerator, under `jit` or `grad`, and for weights on several devices, the model comes back as it is.
    """
    arrays = [leaf for leaf in jax.tree.leaves(model) if isinstance(leaf, jax.Array)]
    if not platform.on_cpu() or any(isinstance(each, jax.core.Tracer) or len(each.devices()) > 1 for each in arrays):
        return model
    parts, structure = jax.tree.flatten(model, lambda part: isinstance(part, Linear))
    with ThreadPoolExecutor(_LOADING_THREADS) as pool:
        done = pool.map(lambda part: part.with_transposed() if isinstance(part, Linear) else part, parts)
        return jax.tree.unflatten(structure, done)


class Transformer(LanguageModel):
    """A subclass gives `_from_weights`, `context`, and the three steps of a pass: `_enter`, `_run_block` and `_leave`.

    Its config has `depth`, and the `group` of query heads that share a key.
    """

    config_type: ClassVar[Any]

    config: Any = struct.field(pytree_node=False)
    token_embedding: Linear
    blocks: Any
    unembedding: Linear | None

    @classmethod
    def from_params(
        cls,
        params: Mapping[str, Any],
        config: Any,
        *,
        dtype: DTypeLike = jnp.float32,
        sharding: NamedSharding | None = None,
    ) -> Self:
        """Builds the model from weights in memory.

        Args:
            params: A PyTorch state dict; or for GPT-2, the `params` of a `FlaxGPT2LMHeadModel`.
            config: That model's config, or the dictionary in its `config.json`.
            dtype: The type of the matrices. Norms, softmax and the cache stay in float32.
            sharding: Splits each matrix over a mesh axis, as in `NamedSharding(mesh, PartitionSpec("weights"))`.
        """
        model = cls._from_weights(params, cls.config_type.of(config), Layout(dtype, sharding))
        if model.unembedding is None:
            require_tied(params, model.token_embedding.weight)
        return _map_parts(lambda part: part.placed(sharding), lambda part: on_devices(part, sharding), model)

    @classmethod
    def _from_weights(cls, params: Mapping[str, Any], config: Any, layout: Layout) -> Self:
        raise NotImplementedError

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        raise NotImplementedError

    def _run_block(self, block: Any, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
        raise NotImplementedError

    def _leave(self, stream: Columns) -> Columns:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return self.token_embedding.weight.shape[1]

    @property
    def depth(self) -> int:
        return self.config.depth

    @property
    def vocab_size(self) -> int:
        return self.token_embedding.weight.shape[0]

    def vectors(self) -> Iterator[Any]:
        yield from LanguageModel.vectors(self.replace(blocks=None))
        for stacked in jax.tree.leaves(_map_parts(lambda linear: linear.bias, lambda array: array, self.blocks)):
            yield from np.asarray(stacked) if stacked.ndim == 2 else ()

    def matrices(self) -> Iterator[Any]:
        outside = _map_parts(lambda linear: linear.weight, lambda array: array, self.replace(blocks=None))
        yield from LanguageModel.matrices(outside)
        yield from jax.tree.leaves(_map_parts(lambda linear: (linear.weight, linear.change), lambda _: (), self.blocks))

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        return self.token_embedding.rows(tokens)

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        return to_rows(self.token_embedding.backwards(to_columns(probs)), probs.shape[:-1])

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        return to_rows((self.unembedding or self.token_embedding)(to_columns(hidden)), hidden.shape[:-1])

    def logits_of(
        self, hidden: Float[Array, "rows width"], tokens: Int[Array, "rows count"]
    ) -> Float[Array, "rows count"]:
        output = self.unembedding or self.token_embedding
        logits = einsum("bcd,bd->bc", output.rows(tokens), hidden)
        return logits if output.bias is None else logits + output.bias[tokens]

    def prefill(self, tokens: Int[Array, "rows positions"], offset: Offset | None = None) -> Prefill:
        hidden, stack, streams = self._read(tokens, offset)
        return Prefill(hidden, stack.unstacked(), tuple(streams))

    def read(self, tokens: Int[Array, "rows positions"], lengths: Int[Array, "rows"]) -> tuple[Array, StackedCache]:
        hidden, stack, _ = self._read(tokens, None)
        return hidden, StackedCache(stack, lengths, self.width, self.config.group)

    def step(
        self, embedding: Float[Array, "rows width"], cache: Any, offset: Offset | None = None, first_layer: int = 0
    ) -> tuple[Float[Array, "rows width"], Any]:
        """Also takes the stacked cache that `read` gives, and then returns what that appends."""
        if isinstance(cache, Cache):
            scanned = jax.tree.map(lambda *layers: jnp.stack(layers), *cache.views())
            view = lambda _, own: own
        else:
            scanned = cache.taps
            view = functools.partial(StackedView, cache.replace(taps=None))
        layers = range(first_layer, first_layer + cache.depth)
        hidden, entry, _ = self._run(embedding[:, None], cache.length[:, None], layers, offset, view, scanned)
        return hidden[:, 0], entry.unstacked() if isinstance(cache, Cache) else entry

    def _read(self, tokens: Int[Array, "rows positions"], offset: Offset | None) -> tuple[Array, Stack, Array]:
        positions = jnp.broadcast_to(arange(tokens.shape[1]), tokens.shape)
        return self._run(self.embed(tokens), positions, range(self.depth), offset, lambda *_: None, None)

    def _run(
        self,
        inputs: Float[Array, "rows positions width"],
        positions: Positions,
        layers: range,
        offset: Offset | None,
        view: Callable[[Array, Any], Any],
        scanned: Any,
    ) -> tuple[Array, Stack, Array]:
        """`view` makes a layer's view of the past, from its place among `layers` and its part of `scanned`."""

        def run_layer(stream: Columns, own: Any) -> tuple[Columns, Any]:
            layer, shift, part = own
            if shift is not None:
                stream += to_columns(jnp.broadcast_to(shift.reshape(len(shift), -1, self.width), inputs.shape))
            block = _map_parts(lambda linear: linear.replace(layer=layer), lambda array: array[layer], self.blocks)
            following, entry = self._run_block(
                block, stream, Attention(layer, positions, view(layer - layers.start, part))
            )
            return following, (entry, to_rows(stream, positions.shape))

        stream = to_columns(self._enter(inputs, positions) if layers.start == 0 else inputs)
        shifts = None if offset is None else offset[layers.start : layers.stop]
        stream, (entries, streams) = jax.lax.scan(run_layer, stream, (np.array(layers, np.int32), shifts, scanned))
        stream = self._leave(stream) if layers.stop == self.depth else stream
        return to_rows(stream, positions.shape), Stack(*(array.swapaxes(0, 1) for array in entries)), streams
