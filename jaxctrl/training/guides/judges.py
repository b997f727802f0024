"""What tells whether a guide's texts have a label."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxctrl.evaluation.metrics.side_effects import words_of
from jaxctrl.targets.scorers import Scorer, Scores
from jaxctrl.training.guides.examples import Examples

REAL_SHARE = 0.75
"""The share of a label's real texts that the judge of words passes."""

_HARMLESS_SHARE = 0.9


class Judge(NamedTuple):
    """A text has a label if its score is at least that label's threshold. With none, it must beat most plain texts."""

    rate: Callable[[Sequence[str]], Scores]
    thresholds: Float[np.ndarray, "labels"] | None


def judge_of_words(
    examples: Examples, others: Examples, ordinary: Sequence[str] = (), by_worst_word: bool = False
) -> Judge:
    """Fits naive Bayes to the `examples`. A text's score is the mean of its words' log-odds, so length is no help.

    Any `ordinary` texts count against every label. The `others`, which it has not learnt from, set the thresholds.
    Where one word is enough to give a text the label, the score goes `by_worst_word` instead, and must beat that of
    nearly all texts without the label.
    """
    counts = [Counter[str]() for _ in examples.labels]
    for text, index in zip(examples.texts, examples.indices, strict=True):
        counts[index].update(words_of(text))
    anyway = Counter(word for text in ordinary for word in words_of(text))
    places = {word: place for place, word in enumerate(sorted(set(anyway).union(*counts)))}
    inside = np.array([[own[word] for own in counts] for word in places], float).reshape(-1, len(counts))
    outside = inside.sum(axis=1, keepdims=True) - inside + np.array([anyway[word] for word in places])[:, None]
    log_odds = _log_shares(inside) - _log_shares(outside)

    def rate(texts: Sequence[str]) -> Scores:
        scores = np.zeros((len(texts), len(counts)))
        for row, words in zip(scores, map(words_of, texts), strict=True):
            known = log_odds[[places[word] for word in words if word in places]]
            row[:] = known.max(axis=0, initial=0) if by_worst_word else known.sum(axis=0) / max(len(words), 1)
        return scores

    scores = rate(others.texts)
    if by_worst_word:
        return Judge(rate, np.nanquantile(np.where(others.membership, np.nan, scores), _HARMLESS_SHARE, axis=0))
    real = np.where(others.membership, scores, np.nan)
    return Judge(rate, np.nanquantile(real, 1 - REAL_SHARE, axis=0))


def judge_of_scorer(scorer: Scorer) -> Judge:
    """Takes a classifier's label to be there if it is likelier than chance."""
    chance = 1 / max(len(scorer.labels), 2)
    thresholds = np.full(len(scorer.labels), chance) if scorer.are_probabilities else None
    remembered = functools.cache(lambda texts: scorer.rate(list(texts)))
    return Judge(lambda texts: remembered(tuple(texts)), thresholds)


def _log_shares(counts: Float[np.ndarray, "words labels"]) -> Float[np.ndarray, "words labels"]:
    return np.log((counts + 1) / (counts + 1).sum(axis=0))
