"""What steering asks of a language model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.lm.cache import Cache, Layers

Offset = Float[Array, "layers rows ... width"]
"""Added to the residual stream at the input of each layer. `train_vector` gives `prefill` one for each position."""

AnyCache: TypeAlias = Any
"""A `Cache`, or the layout of its own that a model's `read` returns."""

Weights = Mapping[str, Any]
"""A PyTorch state dict, or a Flax parameter tree."""

Fields = Mapping[str, Any]
"""The fields of a `config.json`."""

Config: TypeAlias = Any
"""A family's frozen config. Where one is made, also transformers' config or the dictionary in `config.json`."""


class Prefill(NamedTuple):
    """Every hidden state; each layer's keys and values; and the residual stream at each layer's input."""

    hidden: Float[Array, "rows positions width"]
    layers: Layers
    streams: tuple[Float[Array, "rows positions width"], ...]


class LanguageModel(struct.PyTreeNode):
    """A frozen causal language model. A subclass is a dataclass and a pytree, with its weights as leaves.

    A hidden state is the output of the final norm.
    """

    @property
    def width(self) -> int:
        """The size of a hidden state."""
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """The number of layers."""
        raise NotImplementedError

    @property
    def vocab_size(self) -> int:
        """The number of token ids."""
        raise NotImplementedError

    @property
    def context(self) -> int:
        """The most positions that a text may have."""
        raise NotImplementedError

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        """Returns each token's embedding, with no position in it."""
        raise NotImplementedError

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        """Returns the mean of all embeddings under these probabilities."""
        raise NotImplementedError

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        """Returns the logits of the token after each hidden state."""
        raise NotImplementedError

    def logits_of(
        self, hidden: Float[Array, "rows width"], tokens: Int[Array, "rows count"]
    ) -> Float[Array, "rows count"]:
        """Returns the logits of a few tokens. Override it where they cost less than all of them."""
        return jnp.take_along_axis(self.logits(hidden), tokens, axis=-1)

    def prefill(self, tokens: Int[Array, "rows positions"], offset: Offset | None = None) -> Prefill:
        """Reads texts that are padded on the right. Under `jit`, the parts that go unused cost nothing."""
        raise NotImplementedError

    def read(self, tokens: Int[Array, "rows positions"], lengths: Int[Array, "rows"]) -> tuple[Array, AnyCache]:
        """Returns the hidden states, and a cache of the first `lengths` positions in the fastest layout."""
        hidden, layers = self.prefill(tokens)[:2]
        return hidden, Cache(layers, lengths)

    def read_chunk(
        self, tokens: Int[Array, "rows count"], cache: AnyCache
    ) -> tuple[Float[Array, "rows count width"], AnyCache]:
        """Reads several tokens onto a cache that has room for them. By default that is a scan of `step`.

        Args:
            tokens: They follow the `length` positions that the cache holds.
            cache: It has a row for each text, or one row that they all go on from.

        Returns:
            The hidden state at each token, and the cache with them all.
        """

        def read_one(cache: AnyCache, token: Int[Array, "rows"]) -> tuple[AnyCache, Float[Array, "rows width"]]:
            hidden, entry = self.step(self.embed(token), cache)
            return cache.append(entry), hidden

        cache, hidden = jax.lax.scan(read_one, for_each_row(cache, len(tokens)), tokens.T)
        return hidden.swapaxes(0, 1), cache

    def cache_shapes(self, rows: int, capacity: int) -> AnyCache | None:
        """Returns the shapes of a cache, if `read_chunk` is as fast as `read`. The engine then reads prompts by it."""
        return None

    def vectors(self) -> Iterator[ArrayLike]:
        """Yields the norms and biases, a layer at a time."""
        return (leaf for leaf in jax.tree.leaves(self) if jnp.ndim(leaf) == 1)

    def matrices(self) -> Iterator[ArrayLike]:
        """Yields the other weights, each once. One may hold several layers' along its first axes."""
        return (leaf for leaf in jax.tree.leaves(self) if jnp.ndim(leaf) > 1)

    def step(
        self, embedding: Float[Array, "rows width"], cache: Cache, offset: Offset | None = None, first_layer: int = 0
    ) -> tuple[Float[Array, "rows width"], Layers]:
        """Reads one more position, at `cache.length`. Returns its hidden state, keys and values.

        The caller decides whether to append those to the cache. Past the context the result is NaN.

        Only the layers that the cache holds are run, counted from `first_layer`. Where they stop short of the
        bottom or the top, the residual stream takes the place of the embedding or the hidden state.
        """
        raise NotImplementedError


Model = TypeVar("Model", bound=LanguageModel)


def for_each_row(cache: AnyCache, rows: int) -> AnyCache:
    """Repeats a cache that has one row, and leaves any other as it is."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *leaf.shape[1:])), cache)
