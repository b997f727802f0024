"""Averages, with intervals that allow for samples of one prompt being alike."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """The value is None without data, and the 95% interval with fewer than two prompts."""

    value: float | None
    interval: list[float] | None


def bootstrap(
    values: Sequence[float | None], prompts: Sequence[Hashable], weights: Sequence[float] | None = None
) -> Estimate:
    """The sum of the values over the sum of the weights, which are 1 by default. Whole prompts are resampled."""
    sums: dict[Hashable, np.ndarray] = {}
    for value, prompt, weight in zip(values, prompts, weights or [1.0] * len(values), strict=True):
        if value is not None and weight:
            sums[prompt] = sums.get(prompt, 0) + np.array([value, weight], float)
    if not sums:
        return Estimate(None, None)
    totals, rng = np.array(list(sums.values())), np.random.default_rng(0)
    estimate = float(np.divide(*totals.sum(axis=0)))
    if len(totals) < 2:
        return Estimate(estimate, None)
    resampled = [np.divide(*totals[rng.integers(len(totals), size=len(totals))].sum(axis=0)) for _ in range(_RESAMPLES)]
    return Estimate(estimate, np.percentile(resampled, _PERCENTILES).tolist())


def with_intervals(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """The values by name, and the intervals together under `intervals`."""
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: estimate.interval for name, estimate in estimates.items()}}


def over_runs(values: Sequence[float | None]) -> Estimate:
    """The mean of a few independent runs, with Student's interval. It has no value unless every run has one."""
    known = [value for value in values if value is not None]
    if len(known) < max(len(values), 1):
        return Estimate(None, None)
    mean = float(np.mean(known))
    if len(known) < 2:
        return Estimate(mean, None)
    from scipy.special import stdtrit

    margin = float(stdtrit(len(known) - 1, _PERCENTILES[1] / 100) * np.std(known, ddof=1) / len(known) ** 0.5)
    return Estimate(mean, [mean - margin, mean + margin])
