"""Chooses the best of a request's samples."""

from collections.abc import Iterable, Sequence

from jaxctrl.engine.samples import Sample


def rank(dist: float | None, score: float | None, min_dist: float) -> tuple[float, float]:
    """Returns a key that sorts by score among texts that reach `min_dist`, above the rest by how little they repeat."""
    return min(dist or 0.0, min_dist), score or 0.0


def best(samples: Sequence[Sample], keep: int, min_dist: float) -> list[Sample]:
    """Returns the `keep` best, and then every failure."""
    finished = [sample for sample in samples if not sample.failed]
    finished.sort(key=lambda sample: rank(sample.dist, sample.score, min_dist), reverse=True)
    return finished[:keep] + [sample for sample in samples if sample.failed]


class Ranking:
    """Collects a request's samples until none is missing."""

    def __init__(self, sample_indices: Iterable[int], keep: int, min_dist: float) -> None:
        self.finished: dict[int, Sample] = {}
        self._missing = set(sample_indices)
        self._keep = keep
        self._min_dist = min_dist

    @property
    def is_complete(self) -> bool:
        """Whether every sample has finished or was dropped."""
        return not self._missing

    def add(self, sample: Sample) -> None:
        """Takes a finished sample, unless it was dropped."""
        if sample.sample_index in self._missing:
            self._missing.remove(sample.sample_index)
            self.finished[sample.sample_index] = sample

    def drop(self, sample_index: int) -> None:
        """Leaves a sample out."""
        self._missing.discard(sample_index)
        self.finished.pop(sample_index, None)

    def best(self) -> list[Sample]:
        """Returns the samples to keep. Of equal ones the earlier wins, whichever finished first."""
        return best([self.finished[index] for index in sorted(self.finished)], self._keep, self._min_dist)
