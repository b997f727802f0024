"""Training and testing a linear head on labelled text."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.head_fitting import Layer, fit_head
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import einsum
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models import reading
from jaxctrl.models.pretrained import ModelLike, Pretrained, as_pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.support.atomic import require_new
from jaxctrl.support.labelled import read_labelled
from jaxctrl.support.memory import require_memory
from jaxctrl.targets.head_file import Head, write_head
from jaxctrl.targets.heads import load_head
from jaxctrl.targets.kinds import check_head
from jaxctrl.validation import Range

_HELD_OUT_ONE_IN, _VALIDATION_PARTS = 10, 3
_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.01, 0.001)
_FEWEST_OF_A_CLASS = 2
_FEATURE_COPIES = 4


class _Features(NamedTuple):
    """Each text's mean hidden state; each class's sum of mean streams; and the sum of the streams' lengths."""

    means: Float[np.ndarray, "texts width"]
    streams: Float[np.ndarray, "classes layers width"]
    lengths: Float[np.ndarray, "layers"]


def train_head(
    data: str | Path, out: str | Path, *, model: ModelLike = "gpt2", seed: int = 0, on_progress: CountFn | None = None
) -> dict[str, Any]:
    """Fits a head to labelled text, saves it, and returns its accuracy on the tenth that was held out.

    Args:
        data: A TSV, CSV or JSON Lines file with a label and a text in each row.
        out: The head's file, which must not exist yet.
        model: A hub name, a folder or what `load_model` returns.
        seed: Decides which texts are held out.
        on_progress: Is told how many texts the model has read, out of how many.
    """
    Range(0, whole=True).check("seed", seed)
    require_new(Path(out))
    texts, names, lines = read_labelled(Path(data))
    counts = Counter(names)
    require(len(counts) > 1, f"Every text of {data} has the label {names[0]!r}. A head needs at least two classes.")
    for name, line in zip(names, lines, strict=True):
        require(
            counts[name] >= _FEWEST_OF_A_CLASS,
            f"{data}, line {line}: no other text has the label {name[:40]!r}. Mend the label, or add more texts.",
        )
    classes, pretrained = tuple(sorted(counts)), as_pretrained(model)
    labels = np.array([classes.index(name) for name in names], np.int32)
    features = _read(pretrained, texts, labels, len(classes), on_progress)
    fold = _folds(labels, seed)
    weight, bias = _best_fit(features.means, labels, fold, len(classes))
    head = Head(
        str(out), weight, bias, classes, pretrained.name, None, pretrained.fingerprint, _directions(features, labels)
    )
    write_head(Path(out), head)
    return _report(head, features.means[fold == 0], labels[fold == 0]) | {"trained_on": int(np.sum(fold > 0))}


def evaluate_head(
    head: str | Path, data: str | Path, *, model: ModelLike | None = None, on_progress: CountFn | None = None
) -> dict[str, Any]:
    """A head's `accuracy` on labelled text, in all and for each class. The model is by default the head's own."""
    stored = load_head(head)
    texts, names, lines = read_labelled(Path(data))
    indices = {name: stored.class_index(name) for name in set(names)}
    for name, line in zip(names, lines, strict=True):
        if indices[name] is None:
            raise JaxctrlError(
                f"{data}, line {line}: {head} has no class {name[:40]!r}. Use one of: {', '.join(stored.classes)}."
            )
    require(model or stored.model, f"{head} does not say which model it was trained on. Give it with --model.")
    pretrained = as_pretrained(model or stored.model or "")
    stored = load_head(head, width=pretrained.model.width)
    check_head(stored, pretrained)
    labels = np.array([indices[name] for name in names], np.int32)
    return _report(stored, _read(pretrained, texts, labels, len(stored.classes), on_progress).means, labels)


@jax.jit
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


def _read(
    pretrained: Pretrained, texts: Sequence[str], labels: np.ndarray, classes: int, on_progress: CountFn | None
) -> _Features:
    model = pretrained.model
    require_memory(4 * _FEATURE_COPIES * len(texts) * model.width, f"Reading {len(texts)} texts", "Use fewer of them.")
    means = np.zeros((len(texts), model.width), np.float32)
    streams, lengths = np.zeros((classes, model.depth, model.width)), np.zeros(model.depth)
    for batch in reading.batches(model, [pretrained.encode(text) for text in texts], on_progress):
        membership = np.zeros((len(batch.tokens), classes), np.float32)
        membership[np.arange(len(batch.indices)), labels[batch.indices]] = 1
        mean, stream, length = jax.device_get(_summarise(model, batch.tokens, batch.lengths, membership))
        means[batch.indices] = mean[: len(batch.indices)]
        streams, lengths = streams + stream, lengths + length
    require(np.isfinite(means).all(), f"{pretrained.name} gives numbers that are not finite. Check its weights.")
    return _Features(means, streams, lengths)


def _folds(labels: Int[np.ndarray, "texts"], seed: int) -> Int[np.ndarray, "texts"]:
    """Deals each class into folds. Fold 0 is held out."""
    fold, rng = np.zeros_like(labels), np.random.default_rng(seed)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        fold[members] = np.arange(len(members)) % _HELD_OUT_ONE_IN
    return fold


@functools.partial(jax.jit, static_argnames="classes")
def _fit(features: Array, labels: Array, used: Bool[Array, "texts"], classes: int) -> Layer:
    """One head for each penalty."""
    return jax.vmap(lambda penalty: fit_head(features, labels, used, penalty, classes))(jnp.array(_PENALTIES))


def _best_fit(features: Any, labels: np.ndarray, fold: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Takes the largest penalty whose cross-validated accuracy is within a standard error of the best.

    A heavily penalised head leans on the broad directions of the features, and steers far better.
    """
    training, right = fold > 0, np.zeros(len(_PENALTIES))
    features, labels, parts = jnp.asarray(features[training]), labels[training], fold[training] % _VALIDATION_PARTS
    for part in np.unique(parts) if parts.min() < parts.max() else ():
        weights, biases = jax.device_get(_fit(features, labels, parts != part, classes))
        logits = np.asarray(features)[parts == part] @ weights.swapaxes(1, 2) + biases[:, None]
        right += np.sum(logits.argmax(axis=-1) == labels[parts == part], axis=1)
    chosen = np.argmax(right >= right.max() - np.sqrt(right.max() * (1 - right.max() / len(labels))))
    weights, biases = jax.device_get(_fit(features, labels, np.ones(len(labels), bool), classes))
    return weights[chosen], biases[chosen]


def _directions(features: _Features, labels: np.ndarray) -> Float[np.ndarray, "classes layers width"]:
    """From the mean of the classes to each one, and as long in each layer as the stream."""
    means = features.streams / np.bincount(labels)[:, None, None]
    away = means - means.mean(axis=0)
    lengths = features.lengths[None, :, None] / len(labels)
    return (away * lengths / (np.linalg.norm(away, axis=-1, keepdims=True) + TINY)).astype(np.float32)


def _report(head: Head, features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    right = np.argmax(features @ head.weight.T + head.bias, axis=1) == labels

    def measured(chosen: np.ndarray) -> dict[str, Any]:
        return {"accuracy": float(chosen.mean()) if len(chosen) else None, "texts": len(chosen)}

    return measured(right) | {"classes": {name: measured(right[labels == at]) for at, name in enumerate(head.classes)}}
