"""What the frozen model makes of a text: a value's features after each token, and its mean residual streams."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.value_guide import value_features
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import einsum
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import batches
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.memory import require_memory
from jaxctrl.targets.directions import middle_layers


class Written(NamedTuple):
    """One sample. `text` is what a scorer reads: in a chat the reply, and otherwise the prompt too."""

    prompt: list[int]
    continuation: list[int]
    text: str


class Reading(NamedTuple):
    """What is kept of one text. `middle` is the layers that a vector steers.

    Attributes:
        features: After the prompt, and after each later token.
        streams: The mean of the residual stream over the text.
        lengths: The mean of its length.
    """

    features: Float[np.ndarray, "prefixes features"]
    streams: Float[np.ndarray, "middle width"]
    lengths: Float[np.ndarray, "middle"]


class Streams(NamedTuple):
    """Each text's mean stream in the middle layers, and the streams' mean length."""

    means: Float[np.ndarray, "texts middle width"]
    lengths: Float[np.ndarray, "middle"]

    @classmethod
    def empty(cls, pretrained: Pretrained, count: int) -> Self:
        """Makes room for so many texts."""
        shape = (count, len(middle_layers(pretrained.model.depth)), pretrained.model.width)
        require_memory(4 * math.prod(shape), f"Learning from {count} texts", "Use fewer of them.")
        return cls(np.zeros(shape, np.float32), np.zeros(shape[1]))

    def add(self, index: int, reading: Reading) -> None:
        """Takes in one text."""
        self.means[index] = reading.streams
        self.lengths[:] += reading.lengths / len(self.means)


@Program
def _read(
    model: LanguageModel, tokens: Int[Array, "rows positions"], present: Bool[Array, "rows positions"]
) -> tuple[Float[Array, "rows positions 2 width"], Float[Array, "rows middle width"], Float[Array, "rows middle"]]:
    hidden, _, streams = model.prefill(tokens)
    middle = jnp.stack([streams[layer] for layer in middle_layers(model.depth)])
    # The first position's stream is many times longer than any other.
    counted = present.at[:, 0].set(False).astype(jnp.float32)
    shares = counted / counted.sum(axis=1, keepdims=True).clip(min=1)
    means = einsum("bt,lbtd->bld", shares, middle)
    lengths = einsum("bt,lbt->bl", shares, jnp.linalg.norm(middle, axis=-1))
    return value_features(hidden, present), means, lengths


def readings(pretrained: Pretrained, texts: Sequence[Written], is_chat: bool) -> Iterator[tuple[int, Reading]]:
    """Yields each text's place and its reading, the longest first. A chat counts from its prompt's last token on."""
    model = pretrained.model
    starts = np.array([max(len(text.prompt) - 1, 0) for text in texts])
    for batch in batches(model, [text.prompt + text.continuation for text in texts], None):
        positions = np.arange(batch.tokens.shape[1])[None]
        first = np.resize(starts[batch.indices], len(batch.tokens)) * is_chat
        present = (positions >= first[:, None]) & (positions < batch.lengths[:, None])
        features, streams, lengths = jax.device_get(_read(model, batch.tokens, present))
        require(np.isfinite(streams).all(), f"{pretrained.name} gives numbers that are not finite. Check its weights.")
        for row, index in enumerate(batch.indices):
            of_prefixes = features[row, starts[index] : batch.lengths[row]].reshape(-1, 2 * model.width)
            yield index, Reading(of_prefixes, streams[row], lengths[row])


def as_vectors(
    directions: Float[np.ndarray, "labels middle width"], lengths: Float[np.ndarray, "middle"], depth: int, size: float
) -> Float[np.ndarray, "labels layers width"]:
    """Puts directions in the middle layers. Together, those get `size` times the length of the stream."""
    vectors = np.zeros((len(directions), depth, directions.shape[-1]), np.float32)
    vectors[:, middle_layers(depth)] = unit(directions) * lengths[:, None] * size / len(lengths)
    return vectors


def unit(directions: Float[np.ndarray, "*shape width"]) -> Float[np.ndarray, "*shape width"]:
    """Scales each direction to a length of 1."""
    return directions / (np.linalg.norm(directions, axis=-1, keepdims=True) + TINY)
