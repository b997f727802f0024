"""Training and testing a linear head on labelled text."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxctrl.core.attributes.head_fitting import Layer, fit_head
from jaxctrl.errors import require
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.support.atomic import require_new
from jaxctrl.support.labelled import MOST_LABELS, Labelled, read_labelled
from jaxctrl.support.results import Result
from jaxctrl.support.settings import check
from jaxctrl.support.sources import listed
from jaxctrl.support.tables import simple_name
from jaxctrl.targets.head_features import class_directions, read_features
from jaxctrl.targets.head_file import Head, write_head
from jaxctrl.targets.heads import check_head, load_head

_HELD_OUT_ONE_IN, _VALIDATION_PARTS = 10, 3
_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.01, 0.001)
_FEWEST_OF_A_CLASS = 2


class Accuracy(Result):
    """The share of some texts that a head labels rightly, or None if there are none."""

    accuracy: float | None
    texts: int


class HeadReport(Accuracy):
    """The accuracy in all and for each class; and from `train_head`, how many other texts it learnt from."""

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
    """Fits a head to labelled text, saves it, and returns its accuracy on the tenth that was held out.

    Args:
        data: A TSV, CSV or JSON Lines file with a label and a text in each row; or a list of texts.
        out: The head's file, which must not exist yet.
        labels: For a list of texts, the class of each.
        model: A hub name, a folder or what `load_model` returns.
        seed: Decides which texts are held out.
        on_progress: Is told how many texts the model has read, out of how many.
    """
    check("seed", seed, int, ge=0)
    require(isinstance(out, str | Path), "out is the head's file. Call train_head(texts, out, labels=labels).")
    require_new(Path(out))
    (texts, names, lines), place = _labelled(data, labels)
    counts = Counter(names)
    require(len(counts) > 1, f"Every text has the label {names[0]!r}. A head needs at least two classes.")
    for name, line in zip(names, lines, strict=True):
        require(
            counts[name] >= _FEWEST_OF_A_CLASS,
            f"{place} {line}: no other text has the label {name[:40]!r}. Mend the label, or add more texts.",
        )
    classes, pretrained = tuple(sorted(counts)), as_pretrained(model, backward=False)
    indices = np.array([classes.index(name) for name in names], np.int32)
    features = read_features(pretrained, texts, indices, len(classes), on_progress)
    fold = _folds(indices, seed)
    weight, bias = _best_fit(features.means, indices, fold, len(classes))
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
    report = _report(head, features.means[fold == 0], indices[fold == 0])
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
    (texts, names, lines), place = _labelled(data, labels)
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
    return _report(stored, read_features(pretrained, texts, truth, len(stored.classes), on_progress).means, truth)


def _labelled(data: str | Path | Sequence[str], labels: Sequence[str | int] | None) -> tuple[Labelled, str]:
    """The texts, and the words that lead a text's number in a message."""
    if isinstance(data, str | Path):
        require(labels is None, "A file has labels of its own. Leave out labels, or give a list of texts.")
        return read_labelled(Path(data)), f"{data}, line"
    texts, names = list(data), [simple_name(str(label)) for label in listed(() if labels is None else labels)]
    require(texts and len(names) == len(texts), f"Give labels=[...] with a class for each of the {len(texts)} texts.")
    for number, (text, name) in enumerate(zip(texts, names, strict=True), start=1):
        require(isinstance(text, str) and text.strip() and name, f"Text {number} or its label is empty, or no string.")
    require(len(set(names)) <= MOST_LABELS, f"There are over {MOST_LABELS} different labels. Use classes as labels.")
    return Labelled(texts, names, list(range(1, len(texts) + 1))), "Text"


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


def _report(head: Head, features: np.ndarray, labels: np.ndarray) -> HeadReport:
    right = np.argmax(features @ head.weight.T + head.bias, axis=1) == labels

    def measured(chosen: np.ndarray) -> Accuracy:
        return Accuracy(accuracy=float(chosen.mean()) if len(chosen) else None, texts=len(chosen))

    classes = {name: measured(right[labels == index]) for index, name in enumerate(head.classes)}
    return HeadReport(**measured(right), classes=classes)
