"""How often a classifier is right, and how sure that figure is."""

from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.support.results import Result

_Z = 1.96


class Accuracy(Result):
    """The share of some texts that are labelled rightly, with Wilson's 95% interval. Both are None without texts."""

    accuracy: float | None
    texts: int
    interval: list[float] | None = None

    @classmethod
    def of(cls, right: Bool[np.ndarray, "texts"]) -> Self:
        if not (count := len(right)):
            return cls(accuracy=None, texts=0, interval=None)
        share = float(right.mean())
        centre, reach = count * share + _Z**2 / 2, _Z * (count * share * (1 - share) + _Z**2 / 4) ** 0.5
        ends = [min(max((centre + sign * reach) / (count + _Z**2), 0.0), 1.0) for sign in (-1, 1)]
        return cls(accuracy=share, texts=count, interval=ends)


def folds(labels: Int[np.ndarray, "texts"], count: int, seed: int) -> Int[np.ndarray, "texts"]:
    """Deals each class into folds."""
    fold, rng = np.zeros_like(labels), np.random.default_rng(seed)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        fold[members] = np.arange(len(members)) % count
    return fold
