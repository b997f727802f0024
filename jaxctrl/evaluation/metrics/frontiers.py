"""Control against its cost in nats."""

import math
from collections.abc import Sequence

import numpy as np

_USUAL_SLOPE = 1.7
_SLOPES = (0.7, 3.0)
"""Of log nats by log strength. It is 2 for a small push, and less once a method cuts candidates or saturates."""

_LARGEST_CHANGE = 8.0
_GROWTH = 4.0
_LEAST_NATS = 1e-3


def least_nats(share: float, plain_share: float) -> float:
    """Returns the information limit: no method takes a share from `plain_share` to `share` for less."""
    pairs = ((share, plain_share), (1 - share, 1 - plain_share))
    return sum(new * math.log(new / old) if old else math.inf for new, old in pairs if new)


def mixture(costs: Sequence[float], budget: float) -> list[float]:
    """Returns the weights of the two points round a budget that together cost as much. The last may have all.

    Using each point for that share of the texts is a method too, and costs no more than the budget.
    """
    order = np.argsort(costs, kind="stable")
    return [float(np.interp(budget, np.array(costs)[order], order == point)) for point in range(len(costs))]


def distance(nats: float, budget: float) -> float:
    """Returns how far a cost is from a budget, on a log scale."""
    return abs(math.log(max(nats, _LEAST_NATS) / budget))


def next_strength(tried: Sequence[tuple[float, float]], budgets: Sequence[float]) -> float:
    """Aims at the budget that is furthest from all that was tried, as pairs of a strength and its nats.

    A method whose cut alone costs more than every budget is tried at higher strengths instead.
    """
    if not tried:
        return 1.0
    if not (in_reach := [budget for budget in budgets if budget > _floor(tried)]):
        return _GROWTH * max(tried)[0]
    budget = max(in_reach, key=lambda budget: min(distance(nats, budget) for _, nats in tried))
    nearest = sorted(tried, key=lambda pair: distance(pair[1], budget))[:2]
    strengths, costs = np.log([(strength, max(nats, _LEAST_NATS)) for strength, nats in nearest]).T
    slope = np.clip(np.diff(costs)[0] / np.diff(strengths)[0], *_SLOPES) if np.ptp(strengths) else _USUAL_SLOPE
    change = np.clip(np.exp((math.log(budget) - costs[0]) / slope), 1 / _LARGEST_CHANGE, _LARGEST_CHANGE)
    return float(f"{nearest[0][0] * change:.2g}")


def _floor(tried: Sequence[tuple[float, float]]) -> float:
    """Returns the weakest trial's cost, if one twice as strong cost hardly more; or else 0."""
    weakest, cost = min(tried)
    return cost if any(strength >= 2 * weakest and nats < 1.25 * cost for strength, nats in tried) else 0.0
