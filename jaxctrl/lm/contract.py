"""What steering asks of a language model."""

from flax import struct
from jaxtyping import Array, Float, Int

from jaxctrl.lm.cache import Cache, Layers

Offset = Float[Array, "layers rows width"]
"""Added to the residual stream at the input of each layer."""


class LanguageModel(struct.PyTreeNode):
    """A frozen causal language model. A subclass is a dataclass and a pytree, with its weights as leaves.

    A hidden state is the output of the final norm.
    """

    @property
    def width(self) -> int:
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

    def prefill(
        self, tokens: Int[Array, "rows positions"], offset: Offset | None = None
    ) -> tuple[Float[Array, "rows positions width"], Layers]:
        """Reads texts that are padded on the right. Returns every hidden state, key and value."""
        raise NotImplementedError

    def step(
        self, embedding: Float[Array, "rows width"], cache: Cache, offset: Offset | None = None
    ) -> tuple[Float[Array, "rows width"], Layers]:
        """Reads one more position, at `cache.length`. Returns its hidden state, keys and values.

        The caller decides whether to append those to the cache. Past the context the result is NaN.
        """
        raise NotImplementedError
