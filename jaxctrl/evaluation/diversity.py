"""How varied a text is."""

from collections.abc import Hashable, Sequence


def ngrams(words: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def mean_dist(text: str) -> float:
    """The mean of Dist-1, -2 and -3: the share of a text's word n-grams that are distinct.

    Words are split at whitespace. A text too short for an n-gram repeats none.
    """
    words = text.split()
    grams = [ngrams(words, n) for n in (1, 2, 3)]
    return sum(len(set(each)) / len(each) if each else 1.0 for each in grams) / len(grams)
