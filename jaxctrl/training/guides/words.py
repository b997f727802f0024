"""From rated texts to a guide. A token's evidence is linear in its embedding, so words that never came up have some."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxctrl.core.attributes.guide_fitting import fit_guide
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.memory import require_memory
from jaxctrl.targets.accuracy import Accuracy, folds
from jaxctrl.targets.guides.file import Guide

_FOLDS = 5
_FEATURE_COPIES = 4
_RAREST = 1e-6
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
    require(np.isfinite(embeddings).all(), f"{pretrained.name} has numbers that are not finite. Check its weights.")
    embeddings -= embeddings.mean(axis=0)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + np.finfo(np.float32).tiny
    embeddings[list(pretrained.end_tokens)] = 0
    return embeddings


def word_evidence(pretrained: Pretrained, guide: Guide, texts: Sequence[str]) -> Float[np.ndarray, "texts labels"]:
    """Returns what each text's tokens add to each label's log-odds."""
    return np.array([guide.evidence[:, sorted(set(pretrained.word_tokens(text)))].sum(axis=1) for text in texts])
