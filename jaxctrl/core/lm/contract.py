"""What steering asks of a language model."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.cache import Cache, Layers

Offset = Float[Array, "layers rows ... width"]
"""Added to the residual stream at the input of each layer. `train_vector` gives `prefill` one for each position."""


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
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """The number of layers."""
        raise NotImplementedError

    @property
    def vocab_size(self) -> int:
        raise NotImplementedError

    @property
    def context(self) -> int:
        """The most positions that a text may have."""
        raise NotImplementedError

    def embed(self, tokens: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
        raise NotImplementedError

    def expected_embedding(self, probs: Float[Array, "rows vocab"]) -> Float[Array, "rows width"]:
        raise NotImplementedError

    def logits(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows vocab"]:
        raise NotImplementedError

    def logits_of(
        self, hidden: Float[Array, "rows width"], tokens: Int[Array, "rows count"]
    ) -> Float[Array, "rows count"]:
        """The logits of a few tokens. Override it where they cost less than all of them."""
        return jnp.take_along_axis(self.logits(hidden), tokens, axis=-1)

    def prefill(self, tokens: Int[Array, "rows positions"], offset: Offset | None = None) -> Prefill:
        """Reads texts that are padded on the right. Under `jit`, the parts that go unused cost nothing."""
        raise NotImplementedError

    def read(self, tokens: Int[Array, "rows positions"], lengths: Int[Array, "rows"]) -> tuple[Array, Any]:
        """The hidden states, and a cache of the first `lengths` positions in the layout that `step` is fastest on."""
        hidden, layers = self.prefill(tokens)[:2]
        return hidden, Cache(layers, lengths)

    def vectors(self) -> Iterator[Any]:
        """The norms and biases, a layer at a time."""
        return (leaf for leaf in jax.tree.leaves(self) if jnp.ndim(leaf) == 1)

    def matrices(self) -> Iterator[Any]:
        """The other weights, each once. One may hold several layers' along its first axes."""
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
