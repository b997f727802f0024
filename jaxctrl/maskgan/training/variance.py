"""How much each baseline steadies the policy gradient."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Key

from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.objectives import MovingAverage
from jaxctrl.maskgan.core.seq2seq import Params
from jaxctrl.maskgan.core.steps import GAN
from jaxctrl.maskgan.training.adversarial import AdversarialStage
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.stages import GENERATOR, UserCode

_TRIED_CONSTANTS = (-0.4, -0.7, -1.0)


def gradient_variance(run: Run, name: str, baseline: str, draws: int) -> float:
    """Returns the trace of the policy gradient's covariance, over draws of batch, masks and fills.

    The baseline `constant` is the critic that sees nothing, with the mean reward that gives the least variance.
    """
    stage = AdversarialStage(name, run, run.valid, UserCode())
    state = run.folder.checkpoints(name).load("state")
    objective = dataclasses.replace(stage.objective, baseline="critic" if baseline == "constant" else baseline)
    fresh = stage.fresh()
    learners = {part: getattr(fresh, part).replace(params=state[part]["params"]) for part in fresh._fields[:3]}
    gan = fresh._replace(**learners, average=MovingAverage(**state["average"]))

    def accumulate(carry: tuple[GAN, Params], window: Window, key: Key[Array, ""]) -> tuple[tuple[GAN, Params], Array]:
        gan, total = carry
        gradient, _, _ = steps.policy_gradient(gan, objective, window, key)
        return (gan, jax.tree.map(jnp.add, total, gradient)), optax.tree.norm(gradient, squared=True)

    draw = stage.compiled(accumulate, GENERATOR)

    def variance(constant: float | None = None) -> float:
        critic = gan.critic.params["params"]
        if constant is not None:
            critic = {"kernel": np.zeros_like(critic["kernel"]), "bias": np.float32(constant)}
        start = gan._replace(critic=gan.critic.replace(params={"params": critic}))
        carry = (jax.tree.map(jnp.array, start), optax.tree.zeros_like(gan.generator.params))
        squares = 0.0
        for index in range(draws):
            carry, square = draw(carry, index)
            squares += float(square)
        return (squares - float(optax.tree.norm(carry[1], squared=True)) / draws) / (draws - 1)

    if baseline != "constant":
        return variance()
    # On the same draws the variance is a parabola in the constant, but for the clipping of advantages.
    tried = list(map(variance, _TRIED_CONSTANTS))
    square, linear, _ = np.polyfit(_TRIED_CONSTANTS, tried, 2)
    return min([*tried, variance(-linear / (2 * square))] if square > 0 else tried)
