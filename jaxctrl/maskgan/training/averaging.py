"""A moving average of the weights (Polyak and Juditsky 1992), kept in the optimiser's state."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from jaxctrl.maskgan.core.seq2seq import Params
from jaxctrl.maskgan.core.steps import Learner

_EARLY_SPAN = 0.1
"""Until it has its full span, the average covers about this share of the steps so far."""


class _Averaged(NamedTuple):
    inner: optax.OptState
    average: Params
    steps: Float[Array, ""]


def with_average(optimizer: optax.GradientTransformation, decay: float) -> optax.GradientTransformation:
    """Returns an optimiser with the same updates, which also keeps the average."""

    def init(params: Params) -> _Averaged:
        return _Averaged(optimizer.init(params), optax.tree.scale(1.0, params), jnp.zeros((), jnp.float32))

    def update(gradient: Params, state: PyTree, params: Params = None) -> tuple[Params, _Averaged]:
        updates, inner = optimizer.update(gradient, state.inner, params)
        share = jnp.maximum(1 - decay, 1 / (1 + _EARLY_SPAN * state.steps))
        average = optax.incremental_update(optax.apply_updates(params, updates), state.average, share)
        return updates, _Averaged(inner, average, state.steps + 1)

    return optax.GradientTransformation(init, update) if decay else optimizer


def weights_in_use(learner: Learner) -> Params:
    """Returns the average if one is kept, and otherwise the weights."""
    state = learner.optimizer_state
    return state.average if isinstance(state, _Averaged) else learner.params
