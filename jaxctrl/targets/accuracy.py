"""How often a classifier is right, and how sure that figure is."""

from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.errors import require
from jaxctrl.io.results import Result

_FEWEST_TO_TELL = 10


class Accuracy(Result):
    """The share of some texts that are labelled rightly, with Wilson's 95% interval. Both are None without texts."""

    accuracy: float | None
    texts: int
    interval: list[float] | None = None

    @classmethod
    def of(cls, right: Bool[np.ndarray, "texts"]) -> Self:
        """Measures the share that is right, with its interval."""
        if not len(right):
            return cls(accuracy=None, texts=0, interval=None)
        return cls(accuracy=float(right.mean()), texts=len(right), interval=_wilson(right.mean(), len(right)))

    @classmethod
    def balanced(cls, right: Bool[np.ndarray, "texts"], labels: Int[np.ndarray, "texts"]) -> Self:
        """Measures the mean over the classes, which the commoner one cannot win. One class has none."""
        counts = np.bincount(labels)[present := np.unique(labels)]
        if len(present) < 2:
            return cls(accuracy=None, texts=len(right), interval=None)
        share = float(np.mean(np.bincount(labels, right)[present] / counts))
        return cls(
            accuracy=share, texts=len(right), interval=_wilson(share, round(len(counts) ** 2 / np.sum(1 / counts)))
        )

    def require_skill(self, counts: Int[np.ndarray, "labels"], learner: str) -> None:
        """Refuses a balanced accuracy that is not clearly above chance, once the labels have enough texts to tell."""
        require(
            np.sort(counts)[-2] < _FEWEST_TO_TELL or (self.interval or [1])[0] > 1 / len(counts),
            f"On texts that it has not seen, the {learner} is right for {self.accuracy or 0:.0%} of each label on "
            "average, which is not clearly above chance, so it is not saved. Check the labels, or add more texts.",
        )


def _wilson(share: float, count: int) -> list[float]:
    from scipy.stats import binomtest  # Takes most of a second, so only training pays for it.

    return list(map(float, binomtest(round(share * count), count).proportion_ci(method="wilson")))


def folds(labels: Int[np.ndarray, "texts"], count: int, seed: int) -> Int[np.ndarray, "texts"]:
    """Deals each class into folds."""
    fold = np.zeros_like(labels)
    rng = np.random.default_rng(seed)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        fold[members] = np.arange(len(members)) % count
    return fold
