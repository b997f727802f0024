"""What the frozen model makes of labelled texts."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import einsum
from jaxctrl.errors import require
from jaxctrl.models import reading
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.memory import require_memory

_FEATURE_COPIES = 4


class Features(NamedTuple):
    """The mean hidden state of each text, each class's sum of mean streams, and the sum of the streams' lengths."""

    means: Float[np.ndarray, "texts width"]
    streams: Float[np.ndarray, "classes layers width"]
    lengths: Float[np.ndarray, "layers"]


@Program
def _summarise(
    model: LanguageModel,
    tokens: Int[Array, "rows positions"],
    lengths: Int[Array, "rows"],
    membership: Float[Array, "rows classes"],
) -> tuple[Array, Array, Array]:
    hidden, _, streams = model.prefill(tokens)
    positions = jnp.arange(tokens.shape[1])[None]
    present = positions < lengths[:, None]
    # The start token's stream is the same for every text, and many times longer than any other.
    shares = (present & (positions > 0)) / jnp.maximum(lengths[:, None] - 1, 1)
    means = jnp.stack([einsum("bt,btd->bd", shares, stream) for stream in streams], axis=1)
    sizes = jnp.stack([jnp.sum(shares * jnp.linalg.norm(stream, axis=-1)) for stream in streams])
    return jnp.mean(hidden, axis=1, where=present[..., None]), einsum("bc,bld->cld", membership, means), sizes


def read_features(
    pretrained: Pretrained, texts: Sequence[str], labels: np.ndarray, classes: int, on_progress: CountFn | None
) -> Features:
    """Runs the model over some texts."""
    model = pretrained.model
    require_memory(4 * _FEATURE_COPIES * len(texts) * model.width, f"Reading {len(texts)} texts", "Use fewer of them.")
    means = np.zeros((len(texts), model.width), np.float32)
    streams = np.zeros((classes, model.depth, model.width))
    lengths = np.zeros(model.depth)
    for batch in reading.batches(model, [pretrained.encode(text) for text in texts], on_progress):
        membership = np.zeros((len(batch.tokens), classes), np.float32)
        membership[np.arange(len(batch.indices)), labels[batch.indices]] = 1
        mean, stream, length = jax.device_get(_summarise(model, batch.tokens, batch.lengths, membership))
        means[batch.indices] = mean[: len(batch.indices)]
        streams = streams + stream
        lengths = lengths + length
    require(np.isfinite(means).all(), f"{pretrained.name} gives numbers that are not finite. Check its weights.")
    return Features(means, streams, lengths)


def class_directions(features: Features, labels: np.ndarray) -> Float[np.ndarray, "classes layers width"]:
    """Returns the direction from the classes' mean to each one, as long in each layer as the stream."""
    means = features.streams / np.bincount(labels)[:, None, None]
    away = means - means.mean(axis=0)
    lengths = features.lengths[None, :, None] / len(labels)
    return (away * lengths / (np.linalg.norm(away, axis=-1, keepdims=True) + TINY)).astype(np.float32)
