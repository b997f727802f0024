"""What the tuned models share. They are written for one-token steps that are differentiated by the cache."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxctrl.core import platform
from jaxctrl.core.lm.attention import Attention
from jaxctrl.core.lm.cache import Cache, KeyValue, LayerView
from jaxctrl.core.lm.cache_products import BLOCK
from jaxctrl.core.lm.contract import AnyCache, Config, LanguageModel, Model, Offset, Prefill, Weights, for_each_row
from jaxctrl.core.lm.layers import LOADING_THREADS, map_parts, over_layers
from jaxctrl.core.lm.linear import Layout, Linear, on_devices, to_columns, to_rows
from jaxctrl.core.lm.stacked_cache import Stack, StackedCache, StackedView
from jaxctrl.core.numerics import arange, einsum, round_up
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

CHUNK = 128
"""A long text is read so many tokens at a time."""


class Norm(NamedTuple):
    """Layer norm; or without a bias, RMS norm."""

    scale: Float[Array, "width"]
    bias: Float[Array, "width"] | None = None

    def apply(self, stream: Columns, epsilon: float) -> Columns:
        """Scales and shifts normalised columns."""
        centred = stream if self.bias is None else stream - stream.mean(axis=0, keepdims=True)
        normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=0, keepdims=True) + epsilon)
        scaled = normed * self.scale[:, None]
        return scaled if self.bias is None else scaled + self.bias[:, None]


class Block(NamedTuple):
    """The weights of the layers. `more` holds whatever else a family has in each."""

    attention_norm: Norm
    attention_in: Linear
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear
    more: PyTree = None


def require_tied(params: Weights, embedding: np.ndarray) -> None:
    """Refuses an output matrix that the config would have ignored. Versions of transformers differ on which wins."""
    for name in {"lm_head.weight", "embed_out.weight"} & set(params):
        require(
            np.array_equal(np.asarray(params[name]).astype(embedding.dtype), embedding),
            f"The config ties {name} to the token embedding, but the weights differ. "
            'To use both, set "tie_word_embeddings": false in config.json.',
        )


def with_transposes(model: Model) -> Model:
    """Adds a transposed copy of each matrix, with which gradients on a CPU take a fifth less time.

    The copies double its memory, and do not follow a change to the weights: train the model without them.

    Args:
        model: On an accelerator, under `jit` or `grad`, and with weights on several devices, it comes back as it is.
    """
    arrays = [leaf for leaf in jax.tree.leaves(model) if isinstance(leaf, jax.Array)]
    if not platform.on_cpu() or any(isinstance(each, jax.core.Tracer) or len(each.devices()) > 1 for each in arrays):
        return model
    parts, structure = jax.tree.flatten(model, lambda part: isinstance(part, Linear))
    with ThreadPoolExecutor(LOADING_THREADS) as pool:
        done = pool.map(lambda part: part.with_transposed() if isinstance(part, Linear) else part, parts)
        return jax.tree.unflatten(structure, done)


class Transformer(LanguageModel):
    """A tuned model.

    A subclass gives `_from_weights`, `context`, and the three steps of a pass: `_enter`, `_run_block` and `_leave`.
    Its config has `depth`, `key_heads`, `head_width`, and the `group` of query heads that share a key.
    """

    config_type: ClassVar[type[Config]]

    config: Config = struct.field(pytree_node=False)
    token_embedding: Linear
    blocks: PyTree
    unembedding: Linear | None

    @classmethod
    def from_params(
        cls,
        params: Weights,
        config: Config,
        *,
        dtype: DTypeLike = jnp.float32,
        sharding: NamedSharding | None = None,
    ) -> Self:
        """Builds the model from weights in memory.

        Args:
            params: A PyTorch state dict; or for GPT-2, the `params` of a `FlaxGPT2LMHeadModel`.
            config: That model's config, or the dictionary in its `config.json`.
            dtype: The type of the matrices. With it goes the cache's. Norms and softmax stay in float32.
            sharding: Splits each matrix over a mesh axis, as in `NamedSharding(mesh, PartitionSpec("weights"))`.
        """
        model = cls._from_weights(params, cls.config_type.of(config), Layout(dtype, sharding))
        if model.unembedding is None:
            require_tied(params, model.token_embedding.weight)
        model = model.replace(
            token_embedding=model.token_embedding.evened(), unembedding=model.unembedding and model.unembedding.evened()
        )
        return map_parts(lambda part: part.placed(sharding), lambda part: on_devices(part, sharding), model)

    @classmethod
    def _from_weights(cls, params: Weights, config: Config, layout: Layout) -> Self:
        raise NotImplementedError

    def _enter(self, embeddings: Float[Array, "rows positions width"], positions: Positions) -> Array:
        raise NotImplementedError

    def _run_block(self, block: PyTree, stream: Columns, attention: Attention) -> tuple[Columns, KeyValue]:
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
        return self.token_embedding.outputs

    @property
    def _dtype(self) -> DTypeLike:
        return self.token_embedding.weight.dtype

    def vectors(self) -> Iterator[ArrayLike]:
        yield from LanguageModel.vectors(self.replace(blocks=None))
        for stacked in jax.tree.leaves(map_parts(lambda linear: linear.bias, lambda array: array, self.blocks)):
            yield from np.asarray(stacked) if stacked.ndim == 2 else ()

    def matrices(self) -> Iterator[ArrayLike]:
        outside = map_parts(lambda linear: linear.weight, lambda array: array, self.replace(blocks=None))
        yield from LanguageModel.matrices(outside)
        yield from jax.tree.leaves(map_parts(lambda linear: (linear.weight, linear.change), lambda _: (), self.blocks))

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
        """Reads a long text in chunks, so that attention's memory grows with its length and not with the square."""
        rows, positions = tokens.shape
        if positions <= 2 * CHUNK:
            hidden, stack, _ = self._read(tokens, None)
            return hidden, StackedCache(stack.as_type(self._dtype), lengths, self.width, self.config.group)

        def read_one(cache: StackedCache, chunk: Int[Array, "rows count"]) -> tuple[StackedCache, Array]:
            hidden, cache = self.read_chunk(chunk, cache)
            return cache, hidden

        padded = round_up(positions, CHUNK)
        chunks = jnp.pad(tokens, ((0, 0), (0, padded - positions))).reshape(rows, -1, CHUNK).swapaxes(0, 1)
        empty = jax.tree.map(jnp.zeros_like, self.cache_shapes(rows, padded))
        cache, hidden = jax.lax.scan(read_one, empty, chunks)
        stack = jax.tree.map(lambda array: array[:, :, :, :positions], cache.stack)
        return hidden.swapaxes(0, 1).reshape(rows, padded, -1)[:, :positions], cache.replace(
            stack=stack, length=lengths
        )

    def read_chunk(
        self, tokens: Int[Array, "rows count"], cache: AnyCache
    ) -> tuple[Float[Array, "rows count width"], AnyCache]:
        if isinstance(cache, Cache):
            return super().read_chunk(tokens, cache)
        positions = jnp.broadcast_to(cache.length[:, None] + arange(tokens.shape[1])[None], tokens.shape)
        # Padding past the context must not put NaN among the values that the other positions mix.
        within = positions.clip(max=self.context - 1)
        view = functools.partial(StackedView, cache)
        hidden, entry, _ = self._run(self.embed(tokens), within, range(self.depth), None, view, None)
        hidden = jnp.where((positions < self.context)[..., None], hidden, jnp.nan)
        return hidden, for_each_row(cache, len(tokens)).append(entry)

    def cache_shapes(self, rows: int, capacity: int) -> StackedCache:
        shape = (rows, self.depth, self.config.key_heads, round_up(capacity, BLOCK), self.config.head_width)
        array: Any = jax.ShapeDtypeStruct(shape, self._dtype)
        length: Any = jax.ShapeDtypeStruct((rows,), jnp.int32)
        return StackedCache(Stack(array, array), length, self.width, self.config.group)

    def step(
        self, embedding: Float[Array, "rows width"], cache: AnyCache, offset: Offset | None = None, first_layer: int = 0
    ) -> tuple[Float[Array, "rows width"], PyTree]:
        """Reads one position. It also takes the stacked cache that `read` gives, and then returns what that appends."""
        layers = range(first_layer, first_layer + cache.depth)
        run = functools.partial(self._run, embedding[:, None], cache.length[:, None], layers, offset)
        if isinstance(cache, Cache):
            views = jax.tree.map(lambda *parts: jnp.stack(parts), *cache.views())
            hidden, entry, _ = run(lambda _, view: view, views)
            return hidden[:, 0], entry.unstacked()
        hidden, entry, _ = run(functools.partial(StackedView, cache.replace(taps=None)), cache.taps)
        return hidden[:, 0], entry

    def _read(self, tokens: Int[Array, "rows positions"], offset: Offset | None) -> tuple[Array, Stack, Array]:
        positions = jnp.broadcast_to(arange(tokens.shape[1]), tokens.shape)
        return self._run(self.embed(tokens), positions, range(self.depth), offset, lambda *_: None, None)

    def _run(
        self,
        inputs: Float[Array, "rows positions width"],
        positions: Positions,
        layers: range,
        offset: Offset | None,
        view: Callable[[Array, PyTree], LayerView | StackedView | None],
        scanned: PyTree,
    ) -> tuple[Array, Stack, Array]:
        """Runs some layers. `view` makes one's view of the past, from its place and its part of `scanned`."""

        def run_layer(stream: Columns, block: PyTree, layer: Array, own: PyTree) -> tuple[Columns, PyTree]:
            shift, part = own
            if shift is not None:
                stream += to_columns(jnp.broadcast_to(shift.reshape(len(shift), -1, self.width), inputs.shape))
            attention = Attention(layer, positions, view(layer - layers.start, part))
            following, entry = self._run_block(block, stream, attention)
            return following, (entry, to_rows(stream, positions.shape))

        stream = to_columns(self._enter(inputs, positions) if layers.start == 0 else inputs)
        shifts = None if offset is None else offset[layers.start : layers.stop]
        stream, (entries, streams) = over_layers(run_layer, stream, self.blocks, layers, (shifts, scanned))
        stream = self._leave(stream) if layers.stop == self.depth else stream
        return to_rows(stream, positions.shape), Stack(*(array.swapaxes(0, 1) for array in entries)), streams
