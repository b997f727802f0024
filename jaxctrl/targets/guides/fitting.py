"""From rated texts to a guide. A token's evidence is linear in its embedding, so words that never came up have some."""

from collections import Counter
from collections.abc import Callable, Sequence

import jax
import numpy as np
import regex
from jaxtyping import Float, Int

from jaxctrl.core.attributes.guide_fitting import fit_guide
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.memory import require_memory
from jaxctrl.targets.accuracy import Accuracy, folds
from jaxctrl.targets.guides.file import Guide

_FOLDS = 5
_FEATURE_COPIES = 4
_RAREST = 1e-6
_TELLING_RATIO = 2
_MANY_TIMES = 10
_SPREAD_AT_STRENGTH_1 = 3.3
"""The standard deviation over the vocabulary of gain times evidence, however many texts a guide has learnt from."""

_fit = Program(fit_guide)


def fitted_guide(
    pretrained: Pretrained,
    texts: Sequence[str],
    targets: Float[np.ndarray, "texts labels"],
    labels: Sequence[str],
    seed: int,
    groups: Int[np.ndarray, "texts"] | None = None,
) -> tuple[Guide, Accuracy]:
    """Fits a guide. Its accuracy is balanced and cross-validated; with one label, of the side of a half.

    Texts of one of the `groups`, such as those of one prompt, are held out together.
    """
    require_memory(
        4 * _FEATURE_COPIES * (len(texts) + pretrained.model.vocab_size) * pretrained.model.width,
        f"Learning from {len(texts)} texts",
        "Use fewer of them.",
    )
    embeddings = unit_embeddings(pretrained)
    features = np.stack([embeddings[np.unique(pretrained.word_tokens(text))].sum(axis=0) for text in texts])

    def likeliest(scores: np.ndarray, even: float) -> np.ndarray:
        return scores.argmax(axis=1) if len(labels) > 1 else (scores[:, 0] > even).astype(int)

    truth = likeliest(targets, 0.5)
    log_odds = np.zeros(targets.shape)
    fold = folds(truth, _FOLDS, seed) if groups is None else groups % _FOLDS
    for part in np.unique(fold):
        weight, bias = jax.device_get(_fit(features, targets, fold != part))
        log_odds[fold == part] = features[fold == part] @ weight.T + bias
    weight, bias = jax.device_get(_fit(features, targets, np.ones(len(texts), bool)))
    evidence = weight @ embeddings.T
    gain = _SPREAD_AT_STRENGTH_1 / np.maximum(evidence.std(axis=1), np.finfo(np.float16).tiny)
    guide = Guide("", evidence, bias, gain, tuple(labels), pretrained.name, pretrained.vocabulary_hash)
    shares = targets.mean(axis=0).clip(_RAREST, 1 - _RAREST)
    return guide, Accuracy.balanced(likeliest(log_odds - np.log(shares / (1 - shares)), 0) == truth, truth)


def unit_embeddings(pretrained: Pretrained) -> Float[np.ndarray, "vocab width"]:
    """Returns the embeddings, centred and of length 1. The tokens that end a text are no evidence."""
    embeddings = np.array(pretrained.model.embed(jax.numpy.arange(pretrained.model.vocab_size)))
    embeddings -= embeddings.mean(axis=0)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + np.finfo(np.float32).tiny
    embeddings[list(pretrained.end_tokens)] = 0
    return embeddings


def word_classifier(
    texts: Sequence[str], labels: Sequence[str], classes: Sequence[str], ordinary: Sequence[str]
) -> Callable[[Sequence[str]], Float[np.ndarray, "texts labels"]]:
    """Fits a check that shares nothing with a guide: naive Bayes on the words that clearly tell a class.

    A text without any gets no probability at all. A word that `ordinary` texts have too must tell it many times.
    """

    def words(text: str) -> set[str]:
        return set(regex.findall(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\w+", text.lower()))

    counts = {name: Counter[str]() for name in classes}
    for text, label in zip(texts, labels, strict=True):
        counts[label].update(words(text))
    sizes = np.array([list(labels).count(name) for name in classes])

    seen_anyway = Counter(word for text in ordinary for word in words(text))
    common = {word for word, count in seen_anyway.items() if count > 1}
    idle = {word for word in common if max(counts[name][word] for name in classes) < _MANY_TIMES}

    def rate(written: Sequence[str]) -> np.ndarray:
        rows = []
        for own in map(words, written):
            seen = np.array([[counts[name][word] for name in classes] for word in own - idle]).reshape(-1, len(classes))
            shares = (seen + 0.5) / (sizes + 1)
            telling = shares.max(axis=1) > _TELLING_RATIO * shares.min(axis=1)
            odds = np.exp((logs := np.log(shares[telling]).sum(axis=0)) - logs.max())
            rows.append(odds / odds.sum() * telling.any())
        return np.array(rows)

    return rate
