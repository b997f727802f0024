"""Dist, the share of a text's n-grams that are distinct, by which ranking tells a repetitive text."""

from collections.abc import Hashable, Sequence


def ngrams(words: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    """Returns every run of `n` words."""
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def mean_dist(text: str) -> float:
    """Returns the mean of Dist-1, -2 and -3 over words. A text too short for an n-gram repeats none."""
    words = text.split()
    of_orders = [ngrams(words, n) for n in (1, 2, 3)]
    return sum(len(set(grams)) / len(grams) if grams else 1.0 for grams in of_orders) / len(of_orders)
