"""Training steps. Each is pure: wrap it in `jax.jit`."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, Key

from jaxctrl.maskgan.core import objectives
from jaxctrl.maskgan.core.generator import fill
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.objectives import Grid, MovingAverage, Objective, mean_over
from jaxctrl.maskgan.core.seq2seq import Params

Metrics = dict[str, Float[Array, ""]]


class Learner(struct.PyTreeNode):
    """A network, its weights and its optimiser."""

    network: Any = struct.field(pytree_node=False)
    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)
    params: Params
    optimizer_state: Any

    @classmethod
    def create(cls, network: nn.Module, params: Params, optimizer: optax.GradientTransformation) -> "Learner":
        return cls(network, optimizer, params, optimizer.init(params))

    def updated(self, gradient: Params, loss: Float[Array, ""] | None = None) -> "Learner":
        """An optimiser that takes a `value`, such as `reduce_on_plateau`, gets the loss."""
        update = optax.with_extra_args_support(self.optimizer).update
        updates, optimizer_state = update(gradient, self.optimizer_state, self.params, value=loss)
        return self.replace(params=optax.apply_updates(self.params, updates), optimizer_state=optimizer_state)


class GAN(NamedTuple):
    """All that adversarial training changes."""

    generator: Learner
    discriminator: Learner
    critic: Learner
    average: MovingAverage


def likelihood_step(generator: Learner, window: Window, key: Key[Array, ""]) -> tuple[Learner, Metrics]:
    """MaskMLE. With every word blank, it trains a language model."""

    def loss_fn(params: Params) -> tuple[Array, Array]:
        surprise = -generator.network.apply(params, window, key)
        return jnp.sum(surprise, where=window.blank) / surprise.size, mean_over(window.blank, surprise)

    gradient, loss = jax.grad(loss_fn, has_aux=True)(generator.params)
    return generator.updated(gradient, loss), {"loss": loss}


def discriminator_step(gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
    """Updates the discriminator and the critic on the same fills."""
    window = window.with_complement() if objective.complement else window
    fill_key, dropout_key, judge_key = jax.random.split(key, 3)
    texts = jnp.stack([window.tokens, sample_fills(gan.generator, window, fill_key, dropout_key)])

    def discriminator_loss(params: Params) -> tuple[Array, tuple[Grid, Array]]:
        (real, filled), features = gan.discriminator.network.apply(params, window, texts, judge_key)
        return objectives.discriminator_loss(real, filled, window.blank), (filled, features)

    (loss, (logits, features)), gradient = jax.value_and_grad(discriminator_loss, has_aux=True)(
        gan.discriminator.params
    )
    returns = objectives.returns(objectives.rewards(logits, window.blank), objective.discount)

    def critic_loss(params: Params) -> Array:
        values = _values(gan.critic.replace(params=params), objective, window, features)
        return mean_over(window.blank, jnp.square(returns - values))

    critic_error, critic_gradient = jax.value_and_grad(critic_loss)(gan.critic.params)
    gan = gan._replace(
        discriminator=gan.discriminator.updated(gradient, loss),
        critic=gan.critic.updated(critic_gradient, critic_error),
    )
    return gan, {"discriminator_loss": loss, "critic_loss": critic_error}


def policy_gradient(
    gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]
) -> tuple[Params, MovingAverage, Metrics]:
    """One estimate of the gradient of minus the reward, summed over rows; and the updated moving average."""
    window = window.with_complement() if objective.complement else window
    fill_key, dropout_key, judge_key = jax.random.split(key, 3)
    filled = sample_fills(gan.generator, window, fill_key, dropout_key)
    (logits,), features = gan.discriminator.network.apply(gan.discriminator.params, window, filled[None], judge_key)
    rewards = objectives.rewards(logits, window.blank)
    values = _values(gan.critic, objective, window, features)
    advantages = objectives.advantages(objective, rewards, window.blank, values, gan.average)
    weights = advantages / 2 if objective.complement else advantages
    gradient, log_probs = reinforce(gan.generator, window._replace(tokens=filled), weights, dropout_key)
    metrics = {"reward": mean_over(window.blank, rewards), "entropy": -mean_over(window.blank, log_probs)}
    return gradient, gan.average.updated(rewards, window.blank, objective.average_decay), metrics


def generator_step(gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
    """Moves the generator along the policy gradient."""
    gradient, average, metrics = policy_gradient(gan, objective, window, key)
    return gan._replace(generator=gan.generator.updated(gradient, -metrics["reward"]), average=average), metrics


def sample_fills(
    generator: Learner, window: Window, key: Key[Array, ""], dropout_key: Key[Array, ""]
) -> Int[Array, "rows length"]:
    keys = jax.random.split(key, len(window.tokens))
    return fill(generator.network, generator.params, window, keys, dropout_key=dropout_key)


def reinforce(generator: Learner, filled: Window, weights: Grid, dropout_key: Key[Array, ""]) -> tuple[Params, Grid]:
    """The gradient of -Σ weights · log π, and log π. The dropout key must be the one that drew the fills."""

    def loss_fn(params: Params) -> tuple[Array, Grid]:
        log_probs = generator.network.apply(params, filled, dropout_key)
        return -jnp.sum(weights * log_probs), log_probs

    return jax.grad(loss_fn, has_aux=True)(generator.params)


def _values(critic: Learner, objective: Objective, window: Window, features: Array) -> Grid:
    blanks_ahead = objectives.returns(window.blank.astype(jnp.float32), objective.discount)
    return critic.network.apply(critic.params, features, blanks_ahead)
