"""Rewards, returns, baselines and losses (Fedus et al. 2018, section 3)."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxctrl.core.numerics import arange, einsum
from jaxctrl.errors import require
from jaxctrl.maskgan.core.masks import Window

BASELINES = ("critic", "moving_average", "half_batch", "none")

Grid = Float[Array, "rows length"]
Blanks = Bool[Array, "rows length"]
RewardFn = Callable[[Window, Grid], Grid]


class Objective(struct.PyTreeNode):
    """How rewards become a policy gradient.

    Attributes:
        discount: What a reward keeps of its worth for each position that it lies ahead.
        clip: The largest size of an advantage.
        average_decay: What the moving average keeps at each update.
        baseline: One of `critic`, `moving_average`, `half_batch` and `none`.
        complement: Average each loss over the mask and its complement.
        reward_fn: Takes the filled window and the discriminator's rewards, and gives those to learn from instead.
    """

    discount: Float[ArrayLike, ""] = 0.89
    clip: Float[ArrayLike, ""] = 5.0
    average_decay: Float[ArrayLike, ""] = 0.99
    baseline: str = struct.field(pytree_node=False, default="critic")
    complement: bool = struct.field(pytree_node=False, default=False)
    reward_fn: RewardFn | None = struct.field(pytree_node=False, default=None)


class MovingAverage(NamedTuple):
    """The mean reward of the blanks at each position. Dividing by `weight` corrects the start from zero."""

    total: Float[Array, "length"]
    weight: Float[Array, "length"]

    @classmethod
    def empty(cls, length: int) -> Self:
        """Returns the average before any reward."""
        return cls(jnp.zeros(length, jnp.float32), jnp.zeros(length, jnp.float32))

    @property
    def mean(self) -> Float[Array, "length"]:
        """The mean reward at each position."""
        return self.total / jnp.where(self.weight > 0, self.weight, 1)

    def updated(self, rewards: Grid, blank: Blanks, decay: ArrayLike) -> Self:
        """Adds a batch of rewards."""
        return self._replace(
            total=self.total * decay + rewards.sum(axis=0),
            weight=self.weight * decay + blank.sum(axis=0, dtype=jnp.float32),
        )


def mean_over(blank: Blanks, values: Grid) -> Float[Array, ""]:
    """Returns the mean of the values at the blanks."""
    return jnp.sum(values, where=blank) / jnp.maximum(blank.sum(dtype=jnp.float32), 1)


def rewards(logits: Grid, blank: Blanks) -> Grid:
    """Returns log D at the `blank` words, from the discriminator's `logits`, and 0 at kept words."""
    return jnp.where(blank, jnp.log(jax.nn.sigmoid(logits) + 1e-7), 0)


def returns(rewards: Grid, discount: ArrayLike) -> Grid:
    """Sums the `rewards`: R[t] = r[t] + discount · R[t + 1]. Kept words pay nothing, but use up discount."""
    positions = jnp.arange(rewards.shape[1], dtype=jnp.float32)
    ahead = positions[:, None] - positions[None]
    return einsum("bs,st->bt", rewards, jnp.where(ahead >= 0, jnp.power(discount, jnp.abs(ahead)), 0))


def advantages(objective: Objective, rewards: Grid, blank: Blanks, values: Grid, average: MovingAverage) -> Grid:
    """Returns the returns less the baseline, clipped. They are 0 wherever the generator is not trained.

    Args:
        objective: Names the baseline.
        rewards: Of each word.
        blank: The words that the generator wrote.
        values: The critic's estimates of the returns.
        average: The moving average of the rewards.
    """
    require(objective.baseline in BASELINES, f"The baseline must be one of {', '.join(BASELINES)}.")
    trained = blank
    expected = jnp.zeros(blank.shape[1], jnp.float32)
    if objective.baseline == "moving_average":
        expected = average.mean
    elif objective.baseline == "half_batch":
        half = len(blank) // 2
        expected = MovingAverage.empty(len(expected)).updated(rewards[half:], blank[half:], 0.0).mean
        trained = blank & (arange(len(blank)) < half)[:, None]
    surplus = returns(jnp.where(blank, rewards - expected[None], 0), objective.discount)
    if objective.baseline == "critic":
        surplus -= values
    return jnp.where(trained, jnp.clip(surplus, jnp.negative(objective.clip), objective.clip), 0)


def discriminator_loss(real_logits: Grid, filled_logits: Grid, real: Blanks, filled: Blanks) -> Float[Array, ""]:
    """Returns the mean cross-entropy over the real words and the filled ones."""
    return (mean_over(real, jax.nn.softplus(-real_logits)) + mean_over(filled, jax.nn.softplus(filled_logits))) / 2
