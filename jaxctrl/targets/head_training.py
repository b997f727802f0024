"""Training and testing a linear head on labelled text."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.head_fitting import Layer, fit_head
from jaxctrl.errors import require
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.support.atomic import require_new
from jaxctrl.support.labelled import as_labelled, require_classes
from jaxctrl.support.settings import check
from jaxctrl.targets.accuracy import Accuracy, folds
from jaxctrl.targets.head_features import class_directions, read_features
from jaxctrl.targets.head_file import Head, write_head
from jaxctrl.targets.heads import check_head, load_head

_FOLDS, _VALIDATION_PARTS = 10, 3
_PENALTIES = np.array([3.0, 1.0, 0.3, 0.1, 0.01, 0.001], np.float32)


class HeadReport(Accuracy):
    """The accuracy in all and for each class; and from `train_head`, how many texts the saved head learnt from."""

    classes: dict[str, Accuracy]
    trained_on: int | None = None


def train_head(
    data: str | Path | Sequence[str],
    out: str | Path,
    *,
    labels: Sequence[str | int] | None = None,
    model: ModelLike = "gpt2",
    seed: int = 0,
    on_progress: CountFn | None = None,
) -> HeadReport:
    """Fits a head to labelled text, saves it, and returns its accuracy by tenfold cross-validation.

    Args:
        data: A TSV, CSV or JSON Lines file with a label and a text in each row; or a list of texts.
        out: The head's file, which must not exist yet.
        labels: For a list of texts, the class of each.
        model: A hub name, a folder or what `load_model` returns.
        seed: Deals the texts into folds. The saved head is the one that leaves out the first.
        on_progress: Is told how many texts the model has read, out of how many.
    """
    check("seed", seed, int, ge=0)
    require(isinstance(out, str | Path), "out is the head's file. Call train_head(texts, out, labels=labels).")
    require_new(Path(out))
    table, place = as_labelled(data, labels)
    classes, pretrained = require_classes(table, place), as_pretrained(model, backward=False)
    texts, names, _ = table
    indices = np.array([classes.index(name) for name in names], np.int32)
    features = read_features(pretrained, texts, indices, len(classes), on_progress)
    fold = folds(indices, _FOLDS, seed)
    penalty, weight, bias = _best_fit(features.means, indices, fold, len(classes))
    head = Head(
        str(out),
        weight,
        bias,
        classes,
        pretrained.name,
        None,
        pretrained.fingerprint,
        class_directions(features, indices),
    )
    write_head(Path(out), head)
    report = _report(classes, _cross_validated(features.means, indices, fold, penalty, len(classes)), indices)
    report.trained_on = int(np.sum(fold > 0))
    return report


def evaluate_head(
    head: str | Path | Head,
    data: str | Path | Sequence[str],
    *,
    labels: Sequence[str | int] | None = None,
    model: ModelLike | None = None,
    on_progress: CountFn | None = None,
) -> HeadReport:
    """A head's accuracy on labelled text, given as for `train_head`. The model is by default the head's own."""
    stored = head if isinstance(head, Head) else load_head(head)
    (texts, names, lines), place = as_labelled(data, labels)
    indices = {name: stored.class_index(name) for name in set(names)}
    for name, line in zip(names, lines, strict=True):
        require(
            indices[name] is not None,
            f"{place} {line}: {stored.source} has no class {name[:40]!r}. Use one of: {', '.join(stored.classes)}.",
        )
    require(model or stored.model, f"{stored.source} does not name its model. Give that with --model.")
    pretrained = as_pretrained(model or stored.model or "", backward=False)
    stored = head if isinstance(head, Head) else load_head(head, width=pretrained.model.width)
    check_head(stored, pretrained)
    truth = np.array([indices[name] for name in names], np.int32)
    means = read_features(pretrained, texts, truth, len(stored.classes), on_progress).means
    return _report(stored.classes, _guesses(stored.weight, stored.bias, means), truth)


@functools.partial(jax.jit, static_argnames="classes")
def _fit(
    features: Array, labels: Array, used: Bool[Array, "texts"], penalties: Float[Array, "penalties"], classes: int
) -> Layer:
    """One head for each penalty."""
    return jax.vmap(lambda penalty: fit_head(features, labels, used, penalty, classes))(penalties)


def _best_fit(features: Any, labels: np.ndarray, fold: np.ndarray, classes: int) -> tuple[float, Any, Any]:
    """Takes the largest penalty whose cross-validated accuracy is within a standard error of the best.

    A heavily penalised head leans on the broad directions of the features, and steers far better.
    """
    training, right = fold > 0, np.zeros(len(_PENALTIES))
    features, labels, parts = jnp.asarray(features[training]), labels[training], fold[training] % _VALIDATION_PARTS
    for part in np.unique(parts) if parts.min() < parts.max() else ():
        weights, biases = jax.device_get(_fit(features, labels, parts != part, _PENALTIES, classes))
        logits = np.asarray(features)[parts == part] @ weights.swapaxes(1, 2) + biases[:, None]
        right += np.sum(logits.argmax(axis=-1) == labels[parts == part], axis=1)
    chosen = np.argmax(right >= right.max() - np.sqrt(right.max() * (1 - right.max() / len(labels))))
    weights, biases = jax.device_get(_fit(features, labels, np.ones(len(labels), bool), _PENALTIES, classes))
    return _PENALTIES[chosen], weights[chosen], biases[chosen]


def _guesses(weight: np.ndarray, bias: np.ndarray, features: np.ndarray) -> Int[np.ndarray, "texts"]:
    return np.argmax(features @ weight.T + bias, axis=1)


def _cross_validated(features: Any, labels: np.ndarray, fold: np.ndarray, penalty: float, classes: int) -> np.ndarray:
    """Each text's class, as guessed by a head that did not learn from its fold."""
    guesses = np.zeros_like(labels)
    for part in np.unique(fold):
        weights, biases = jax.device_get(_fit(features, labels, fold != part, np.array([penalty], np.float32), classes))
        guesses[fold == part] = _guesses(weights[0], biases[0], features[fold == part])
    return guesses


def _report(classes: Sequence[str], guesses: np.ndarray, labels: np.ndarray) -> HeadReport:
    right = guesses == labels
    each = {name: Accuracy.of(right[labels == index]) for index, name in enumerate(classes)}
    return HeadReport(**Accuracy.of(right), classes=each)
