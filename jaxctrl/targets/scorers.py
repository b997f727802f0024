"""What rates finished texts: a Hugging Face classifier, or the user's own function."""

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.io.digests import digest
from jaxctrl.io.sources import modified_at, split_label
from jaxctrl.io.tables import simple_name
from jaxctrl.models.classifier import Classifier

ScorerLike = str | Path | Callable[[str], float]
Scores = Float[np.ndarray, "texts labels"]

_in_use = weakref.WeakValueDictionary[tuple[str, int], Classifier]()


class Scorer(NamedTuple):
    """Rates texts. `name` is the classifier's or the function's, and `digest` gives a hash of its weights or code.

    The scores of a function or a regression may be on any scale, and not `are_probabilities`.
    """

    name: str
    digest: Callable[[], str]
    labels: list[str]
    rate: Callable[[Sequence[str]], Scores]
    are_probabilities: bool = False


def as_scorer(given: ScorerLike) -> Scorer:
    """Loads a classifier by its name, or wraps a function."""
    if isinstance(given, str | Path):
        return _classifier(str(given))
    require(callable(given), f"scorer is a classifier's name or a function of a text, not {given!r:.60}.")
    return _function(given)


def with_one_label(given: ScorerLike) -> Scorer:
    """Makes a scorer, and refuses one with several labels."""
    scorer = as_scorer(given)
    require(len(scorer.labels) == 1, f"Write {given}:LABEL, with one of: {', '.join(scorer.labels)}.")
    return scorer


def as_probabilities(scores: Scores) -> Scores:
    """Returns scores as they are if all are from 0 to 1, and otherwise their ranks."""
    if scores.min() >= 0 and scores.max() <= 1:
        return scores.astype(np.float32)
    ordered = np.sort(scores[:, 0])
    below = ordered.searchsorted(scores, "left")
    up_to = ordered.searchsorted(scores, "right")
    return ((below + up_to) / (2 * len(scores))).astype(np.float32)


def _loaded(name: str) -> Classifier:
    """Loads a classifier once for all who name it. It reads a long text's end, since that is what was written."""
    key = (name, modified_at(name))
    return _in_use.get(key) or _in_use.setdefault(key, Classifier(name, keeps_end=True))


def _classifier(spec: str) -> Scorer:
    """Reads `MODEL[:LABEL]`, where the label `A+B` is either of two."""
    name, label = split_label(spec)
    classifier = _loaded(name)
    parts = list(dict.fromkeys(map(simple_name, (label or "").split("+"))))
    is_sum = len(parts) > 1 and set(parts) <= set(classifier.labels) and not classifier.is_regression
    if label and not is_sum:
        classifier.check(label)

    def rate(texts: Sequence[str]) -> Scores:
        if label and not is_sum:
            verdicts = [classifier(texts, label, lambda _: None)]
        else:
            logits = classifier.logits(texts, lambda _: None)
            verdicts = [classifier.verdicts(logits, own) for own in (parts if is_sum else classifier.labels)]
        scores = np.array([[verdict.probability for verdict in own] for own in verdicts]).T
        return scores.sum(axis=1, keepdims=True).clip(max=1) if is_sum else scores

    labels = [simple_name(label)] if label else classifier.labels
    return Scorer(spec, lambda: classifier.fingerprint, labels, rate, not classifier.is_regression)


def _function(function: Callable[[str], float]) -> Scorer:
    def score(text: str) -> float:
        value = np.asarray(function(text))
        require(
            value.shape == () and value.dtype.kind in "biuf" and np.isfinite(value),
            f"The scorer gave {value.tolist()!r:.60} for {text[:40]!r}. It must give one finite number.",
        )
        return float(value)

    name = getattr(function, "__name__", type(function).__name__)
    return Scorer(
        name, lambda: digest(function), ["high"], lambda texts: np.array(list(map(score, texts))).reshape(-1, 1)
    )
