"""How varied a text is."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from jaxctrl.engine.dist import ngrams

Texts = Sequence[Sequence[Hashable]]

_BLEU_ORDERS = (1, 2, 3, 4)
_BLEU_SMOOTHING = 0.1


def distinct_shares(texts: Texts, n: int) -> list[float]:
    """Returns each text's part of the distinct n-grams in all. One that occurs k times counts 1/k each time."""
    grams = [ngrams(text, n) for text in texts]
    counts = Counter(gram for own in grams for gram in own)
    return [sum(1 / counts[gram] for gram in own) for own in grams]


def distinct_over_words(texts: Texts, n: int) -> float | None:
    """Returns Dist-n as DExperts and FUDGE take it, or None without any word."""
    words = sum(map(len, texts))
    return len({gram for text in texts for gram in ngrams(text, n)}) / words if words else None


def unique_share(texts: Texts, n: int) -> float | None:
    """Returns the share of all the texts' n-grams that are distinct, or None if there are none."""
    grams = [gram for text in texts for gram in ngrams(text, n)]
    return len(set(grams)) / len(grams) if grams else None


def overlap(texts: Texts, reference: Iterable[Sequence[Hashable]], n: int) -> float | None:
    """Returns the share of the texts' n-grams that occur in the reference, or None if there are none."""
    known = {gram for text in reference for gram in ngrams(text, n)}
    grams = [gram for text in texts for gram in ngrams(text, n)]
    return sum(gram in known for gram in grams) / len(grams) if grams else None


def self_bleu(texts: Texts) -> float:
    """Returns the mean BLEU-4 of each text against all the others (Zhu et al. 2018). Lower is more varied.

    There is no brevity penalty, since some other text is about as long. No match counts as 0.1.
    """
    log_precisions = [0.0] * len(texts)
    for n in _BLEU_ORDERS:
        counts = [Counter(ngrams(text, n)) for text in texts]
        two_largest: dict[Hashable, list[int]] = {}
        for own in counts:
            for gram, count in own.items():
                two_largest[gram] = sorted([*two_largest.get(gram, [0]), count])[-2:]
        for index, own in enumerate(counts):
            # A text's count is clipped to the largest in another text, which is at most the second largest.
            matches = sum(min(count, two_largest[gram][0]) for gram, count in own.items())
            log_precisions[index] += math.log((matches or _BLEU_SMOOTHING) / max(own.total(), 1))
    return sum(math.exp(total / len(_BLEU_ORDERS)) for total in log_precisions) / len(texts)
