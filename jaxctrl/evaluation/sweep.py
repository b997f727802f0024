"""The one search for a strength, which `tune`, the benchmarks and `guide train` share."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from jaxctrl.evaluation.metrics.frontiers import next_strength

_CLEAR = 2.0
"""In standard errors."""

Scores = Sequence[float | None]


class Change(NamedTuple):
    """A mean difference between samples with the same draws, and its standard error. With no pair, it is None."""

    mean: float | None
    error: float

    @classmethod
    def between(cls, plain: Scores, steered: Scores) -> Self:
        """Measures how much higher the steered values are."""
        gains = [new - old for new, old in zip(steered, plain, strict=True) if new is not None and old is not None]
        error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
        return cls(statistics.fmean(gains) if gains else None, error)

    def is_clear_gain(self, least: float = 0.0) -> bool:
        """Tells whether it is above `least`, and more than chance."""
        return self.mean is not None and self.mean > max(least, _CLEAR * self.error)

    def is_clear_loss(self, least: float = 0.0) -> bool:
        """Tells whether it is below minus `least`, and more than chance."""
        return self.mean is not None and self.mean < -max(least, _CLEAR * self.error)


class Point(NamedTuple):
    """The samples at one strength: each one's score, and its cost in nats where that was measured."""

    strength: float
    scores: Scores
    nats: Scores = ()

    @property
    def mean_nats(self) -> float:
        """What a sample cost on average."""
        return statistics.fmean(nats or 0.0 for nats in self.nats)


Measure = Callable[[Sequence[float]], Sequence[Point]]
"""Writes and scores samples at each of some strengths, with the same draws for all."""
Schedule = Callable[[Sequence[Point]], Sequence[float]]
"""Is given the points above strength 0 so far, and returns the strengths to try next, or none."""


class Sweep(NamedTuple):
    """The unsteered samples, and the steered ones in the order in which they were tried."""

    plain: Point
    points: list[Point]

    def gain(self, point: Point) -> Change:
        """Returns how much higher a point's samples score than the plain ones."""
        return Change.between(self.plain.scores, point.scores)

    def cost(self, point: Point) -> float | None:
        """Returns how many more nats they cost."""
        return Change.between(self.plain.nats, point.nats).mean


def sweep(measure: Measure, schedule: Schedule) -> Sweep:
    """Measures strength 0, and the strengths that the schedule asks for until it asks for no more."""
    plain, *points = measure([0.0, *schedule([])])
    while strengths := schedule(points):
        points += measure(strengths)
    return Sweep(plain, points)


def all_at_once(strengths: Sequence[float]) -> Schedule:
    """Tries these strengths together, so that they can be rows of one batch."""
    return lambda points: [] if points else strengths


def towards_budgets(budgets: Sequence[float], trials: int) -> Schedule:
    """Tries so many strengths in turn. Each aims at the budget, in nats, that those before it left furthest off."""

    def schedule(points: Sequence[Point]) -> list[float]:
        if len(points) >= trials:
            return []
        return [next_strength([(point.strength, point.mean_nats) for point in points], budgets)]

    return schedule
