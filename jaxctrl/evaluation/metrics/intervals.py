"""Averages, with intervals that allow for samples of one prompt being alike."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxctrl.settings import Values

_RESAMPLES = 2000
_UPPER_QUANTILE = 0.975


class Estimate(NamedTuple):
    """A value, which is None without data, and its 95% interval, which is None with fewer than two prompts."""

    value: float | None
    interval: list[float] | None


def bootstrap(
    values: Sequence[float | None], prompts: Sequence[Hashable], weights: Sequence[float] | None = None
) -> Estimate:
    """Estimates the sum of the values over the sum of the weights, which are 1 by default."""
    pairs = zip(values, weights or [1.0] * len(values), strict=True)
    groups = _by_prompt([None if value is None or not weight else (value, weight) for value, weight in pairs], prompts)
    sums = np.array([own.sum(axis=0) for own in groups])
    return _resampled(len(groups), lambda chosen: np.divide(*sums[chosen].sum(axis=0)))


def bootstrap_median(values: Sequence[float | None], prompts: Sequence[Hashable]) -> Estimate:
    """Estimates the median."""
    groups = _by_prompt(values, prompts)
    return _resampled(len(groups), lambda chosen: np.median(np.concatenate([groups[index] for index in chosen])))


def _by_prompt(values: Sequence[float | tuple[float, float] | None], prompts: Sequence[Hashable]) -> list[np.ndarray]:
    """Groups the values that are not None."""
    groups: dict[Hashable, list[float | tuple[float, float]]] = {}
    for value, prompt in zip(values, prompts, strict=True):
        if value is not None:
            groups.setdefault(prompt, []).append(value)
    return [np.array(own, float) for own in groups.values()]


def _resampled(prompts: int, statistic: Callable[[np.ndarray], np.floating]) -> Estimate:
    """Resamples whole prompts, whose indices the statistic takes."""
    every = np.arange(prompts)
    if prompts < 2:
        return Estimate(float(statistic(every)) if prompts else None, None)
    from scipy import stats  # Takes most of a second.

    how = {"n_resamples": _RESAMPLES, "method": "percentile", "vectorized": False}
    interval = stats.bootstrap((every,), statistic, **how, random_state=np.random.default_rng(0)).confidence_interval
    return Estimate(float(statistic(every)), list(map(float, interval)))


def with_intervals(estimates: Mapping[str, Estimate]) -> Values:
    """Returns the values by name, and the intervals together under `intervals`."""
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: estimate.interval for name, estimate in estimates.items()}}


def over_runs(values: Sequence[float | None], least: float = -np.inf, most: float = np.inf) -> Estimate:
    """Estimates the mean of a few independent runs, all with a value. Student's interval is cut to the bounds."""
    known = [value for value in values if value is not None]
    if len(known) < max(len(values), 1):
        return Estimate(None, None)
    mean = float(np.mean(known))
    if len(known) < 2:
        return Estimate(mean, None)
    from scipy.special import stdtrit

    margin = float(stdtrit(len(known) - 1, _UPPER_QUANTILE) * np.std(known, ddof=1) / len(known) ** 0.5)
    return Estimate(mean, [max(mean - margin, least), min(mean + margin, most)])
