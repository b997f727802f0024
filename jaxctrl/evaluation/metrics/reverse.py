"""Reverse perplexity (Zhao et al. 2018): how well samples teach a model to predict real text."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

from jaxctrl.evaluation.metrics.diversity import Texts

_ORDER = 3
_DISCOUNT = 0.8


def reverse_perplexity(samples: Texts, real: Texts, vocab_size: int, skipped: Collection[Hashable] = ()) -> float:
    """Scores real text under a Kneser-Ney trigram model of the samples. `skipped` words are only read."""
    tables: list[dict[tuple, Counter]] = [defaultdict(Counter) for _ in range(_ORDER)]
    for history, word in _predictions(samples):
        for size in reversed(range(_ORDER)):
            following = tables[size][history[_ORDER - 1 - size :]]
            following[word] += 1
            if following[word] > 1:  # A lower order counts the contexts that a word has, not its uses.
                break
    totals = [{history: following.total() for history, following in table.items()} for table in tables]
    surprises = []
    for history, word in _predictions(real):
        probability = 1 / (vocab_size - len(skipped))
        for size, table in enumerate(tables):
            if total := totals[size].get(context := history[_ORDER - 1 - size :]):
                seen = table[context]
                probability = (max(seen[word] - _DISCOUNT, 0) + _DISCOUNT * len(seen) * probability) / total
        if word not in skipped:
            surprises.append(-math.log(probability))
    return math.exp(sum(surprises) / len(surprises)) if surprises else math.nan


def _predictions(texts: Texts) -> list[tuple[tuple, Hashable]]:
    padded = ((*[None] * (_ORDER - 1), *text) for text in texts)
    return [(text[end - _ORDER + 1 : end], text[end]) for text in padded for end in range(_ORDER - 1, len(text))]
