"""Training and testing a linear head on labelled text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.attributes.head_fitting import Layer, fit_head
from jaxctrl.errors import require
from jaxctrl.io.atomic import require_new
from jaxctrl.io.labelled import as_labelled, require_classes
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.runtime.compiling import Program
from jaxctrl.settings import check
from jaxctrl.targets.accuracy import Accuracy, folds
from jaxctrl.targets.heads.features import class_directions, read_features
from jaxctrl.targets.heads.file import Head, write_head
from jaxctrl.targets.heads.loading import check_head, head_names, load_head, shipped_for

_FOLDS = 10
_VALIDATION_PARTS = 3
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
        seed: Deals the texts into folds. The saved head learns from all of them.
        on_progress: Is told how many texts the model has read, out of how many.
    """
    check("seed", seed, int, ge=0)
    require(isinstance(out, str | Path), "out is the head's file. Call train_head(texts, out, labels=labels).")
    require_new(Path(out))
    table, place = as_labelled(data, labels)
    classes = require_classes(table, place)
    pretrained = as_pretrained(model)
    texts, names, _ = table
    indices = np.array([classes.index(name) for name in names], np.int32)
    features = read_features(pretrained, texts, indices, len(classes), on_progress)
    fold = folds(indices, _FOLDS, seed)
    penalty, weight, bias = _best_fit(features.means, indices, fold, len(classes))
    logits = _cross_validated(features.means, indices, fold, penalty, len(classes))
    _require_skill(logits, indices)
    directions = class_directions(features, indices)
    write_head(
        Path(out), Head(str(out), weight, bias, classes, pretrained.name, None, pretrained.fingerprint, directions)
    )
    return HeadReport(**_report(classes, logits.argmax(axis=1), indices), trained_on=len(texts))


def evaluate_head(
    head: str | Path | Head,
    data: str | Path | Sequence[str],
    *,
    labels: Sequence[str | int] | None = None,
    model: ModelLike | None = None,
    on_progress: CountFn | None = None,
) -> HeadReport:
    """Measures a head's accuracy on labelled text.

    Args:
        head: A loaded head, or its name or file.
        data: As for `train_head`.
        labels: As for `train_head`.
        model: By default the head's own.
        on_progress: As for `train_head`.
    """
    stored = head if isinstance(head, Head) else load_head(head)
    (texts, names, lines), place = as_labelled(data, labels)
    indices = {name: stored.class_index(name) for name in set(names)}
    for name, line in zip(names, lines, strict=True):
        require(
            indices[name] is not None,
            f"{place} {line}: {stored.source} has no class {name[:40]!r}. Use one of: {', '.join(stored.classes)}.",
        )
    require(model or stored.model, f"{stored.source} does not name its model. Give that with --model.")
    pretrained = as_pretrained(model or stored.model or "")
    if isinstance(head, str) and head in head_names():
        stored = shipped_for(head, pretrained) or load_head(head, width=pretrained.model.width)
    check_head(stored, pretrained)
    truth = np.array([indices[name] for name in names], np.int32)
    means = read_features(pretrained, texts, truth, len(stored.classes), on_progress).means
    return _report(stored.classes, np.argmax(means @ stored.weight.T + stored.bias, axis=1), truth)


@Program
def _fit(
    features: Array, labels: Array, used: Bool[Array, "texts"], penalties: Float[Array, "penalties"], *, classes: int
) -> Layer:
    """Fits one head for each penalty."""
    return jax.vmap(lambda penalty: fit_head(features, labels, used, penalty, classes))(penalties)


def _best_fit(features: Any, labels: np.ndarray, fold: np.ndarray, classes: int) -> tuple[float, Any, Any]:
    """Takes the largest penalty whose cross-validated accuracy is within a standard error of the best.

    A heavily penalised head leans on the broad directions of the features, and steers far better.
    """
    right = np.zeros(len(_PENALTIES))
    parts = fold % _VALIDATION_PARTS
    for part in np.unique(parts):
        weights, biases = jax.device_get(_fit(features, labels, parts != part, _PENALTIES, classes=classes))
        logits = features[parts == part] @ weights.swapaxes(1, 2) + biases[:, None]
        right += np.sum(logits.argmax(axis=-1) == labels[parts == part], axis=1)
    chosen = np.argmax(right >= right.max() - np.sqrt(right.max() * (1 - right.max() / len(labels))))
    weights, biases = jax.device_get(_fit(features, labels, np.ones(len(labels), bool), _PENALTIES, classes=classes))
    return _PENALTIES[chosen], weights[chosen], biases[chosen]


def _cross_validated(
    features: Any, labels: np.ndarray, fold: np.ndarray, penalty: float, classes: int
) -> Float[np.ndarray, "texts classes"]:
    """Returns each text's logits, from a head that did not learn from its fold."""
    logits = np.zeros((len(labels), classes))
    penalties = np.array([penalty], np.float32)
    for part in np.unique(fold):
        weights, biases = jax.device_get(_fit(features, labels, fold != part, penalties, classes=classes))
        logits[fold == part] = features[fold == part] @ weights[0].T + biases[0]
    return logits


def _require_skill(logits: Float[np.ndarray, "texts classes"], labels: Int[np.ndarray, "texts"]) -> None:
    """Refuses a head that is not clearly above chance, once there are enough texts to tell. Classes count alike."""
    counts = np.bincount(labels)
    skill = Accuracy.balanced(np.argmax(logits - np.log(counts), axis=1) == labels, labels)
    skill.require_skill(counts, "head")


def _report(classes: Sequence[str], guesses: np.ndarray, labels: np.ndarray) -> HeadReport:
    right = guesses == labels
    each = {name: Accuracy.of(right[labels == index]) for index, name in enumerate(classes)}
    return HeadReport(**Accuracy.of(right), classes=each)
