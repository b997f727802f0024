"""Training steps. Each is pure: wrap it in `jax.jit`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, Key

from jaxctrl.maskgan.core import objectives
from jaxctrl.maskgan.core.discriminators import Critic, Seq2SeqDiscriminator
from jaxctrl.maskgan.core.generator import fill
from jaxctrl.maskgan.core.lstm import DropoutKey
from jaxctrl.maskgan.core.masks import Window, up_to_end
from jaxctrl.maskgan.core.objectives import Blanks, Grid, MovingAverage, Objective, mean_over
from jaxctrl.maskgan.core.ratio import RatioDiscriminator
from jaxctrl.maskgan.core.seq2seq import Memory, Params, inherit

Metrics = dict[str, Float[Array, ""]]
Beside = TypeVar("Beside")


class Learner(struct.PyTreeNode):
    """A network, its weights and its optimiser."""

    network: Any = struct.field(pytree_node=False)
    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)
    params: Params
    optimizer_state: optax.OptState

    @classmethod
    def create(cls, network: nn.Module, params: Params, optimizer: optax.GradientTransformation) -> "Learner":
        """Pairs a network and its weights with an optimiser in its first state."""
        return cls(network, optimizer, params, optimizer.init(params))

    def updated(self, gradient: Params, loss: Float[Array, ""] | None = None) -> "Learner":
        """Takes one step. An optimiser that takes a `value`, such as `reduce_on_plateau`, gets the loss."""
        update = optax.with_extra_args_support(self.optimizer).update
        with jax.numpy_dtype_promotion("standard"):  # optax raises floats to whole powers.
            updates, optimizer_state = update(gradient, self.optimizer_state, self.params, value=loss)
        return self.replace(params=optax.apply_updates(self.params, updates), optimizer_state=optimizer_state)


class GAN(NamedTuple):
    """All that adversarial training changes."""

    generator: Learner
    discriminator: Learner
    critic: Learner
    average: MovingAverage


def example_for(discriminator: nn.Module, length: int) -> tuple[Window | Array, ...]:
    """Returns arguments that give a discriminator's weights their shapes."""
    window = Window(jnp.zeros((1, length), jnp.int32), jnp.ones((1, length), bool), jnp.zeros(1, jnp.int32))
    example = window, window.tokens[None]
    is_ratio = isinstance(discriminator, RatioDiscriminator)
    return (*example, jnp.zeros((1, 1, length), jnp.float32)) if is_ratio else example


def make_gan(
    generator: Learner,
    key: Key[Array, ""],
    length: int,
    *,
    discriminator: nn.Module | None = None,
    critic: Critic | None = None,
    optimizer: optax.GradientTransformation | None = None,
    discriminator_optimizer: optax.GradientTransformation | None = None,
    critic_optimizer: optax.GradientTransformation | None = None,
) -> GAN:
    """Gives a trained generator a discriminator that starts from it, and a critic.

    Every optimiser starts afresh, since a schedule that ran out in earlier training would leave the generator still.

    Args:
        generator: The trained generator.
        key: Decides the new weights.
        length: That of the windows.
        discriminator: By default the paper's.
        critic: By default `Critic()`.
        optimizer: Trains the generator and the discriminator. By default the generator has its own again.
        discriminator_optimizer: In place of that. With neither, it is Adam at a rate of 0.001.
        critic_optimizer: By default Adam at a rate of 0.003.
    """
    network = discriminator or Seq2SeqDiscriminator(generator.network.sizes)
    example = example_for(network, length)
    params = network.init(key, *example)
    features = jnp.zeros(jax.eval_shape(network.apply, params, *example)[1].shape, jnp.float32)
    if not isinstance(network, RatioDiscriminator):
        params = inherit(params, generator.params)
    critic = critic or Critic()
    critic_params = critic.init(key, features, jnp.zeros((1, length), jnp.float32))
    return GAN(
        Learner.create(generator.network, generator.params, optimizer or generator.optimizer),
        Learner.create(network, params, discriminator_optimizer or optimizer or optax.adam(1e-3)),
        Learner.create(critic, critic_params, critic_optimizer or optax.adam(3e-3)),
        MovingAverage.empty(length),
    )


def likelihood_step(generator: Learner, window: Window, key: Key[Array, ""]) -> tuple[Learner, Metrics]:
    """Trains a `generator` on the blanks of a `window`, as MaskMLE. With all blank, it is a language model."""
    learnt, _, metrics = _by_likelihood(
        generator, window, lambda params: (generator.network.apply(params, window, key), None)
    )
    return learnt, metrics


def stream_step(
    generator: Learner, window: Window, memory: Memory, key: Key[Array, ""]
) -> tuple[Learner, Memory, Metrics]:
    """Takes a `likelihood_step` on a `window` whose rows go on from a `memory`, and returns the next memory too."""
    return _by_likelihood(
        generator, window, lambda params: generator.network.apply(params, window, memory, key, method="read_on")
    )


def _by_likelihood(
    generator: Learner, window: Window, read: Callable[[Params], tuple[Grid, Beside]]
) -> tuple[Learner, Beside, Metrics]:
    """Raises the blanks' log-probabilities, which `read` gives beside something that is passed on."""
    scored = counted(generator.network, window)

    def loss_fn(params: Params) -> tuple[Array, tuple[Array, Beside]]:
        log_probs, beside = read(params)
        return -jnp.sum(log_probs, where=scored) / log_probs.size, (-mean_over(scored, log_probs), beside)

    gradient, (loss, beside) = jax.grad(loss_fn, has_aux=True)(generator.params)
    return generator.updated(gradient, loss), beside, {"loss": loss, "gradient_norm": optax.tree.norm(gradient)}


def discriminator_step(gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
    """Updates the discriminator and the critic of a `gan`, on the same fills of a `window`."""
    window = window.with_complement() if objective.complement else window
    fill_key, dropout_key, judge_key = jax.random.split(key, 3)
    filled = window._replace(tokens=sample_fills(gan.generator, window, fill_key, dropout_key))
    masks = [counted(gan.generator.network, each) for each in (window, filled)]
    texts = jnp.stack([window.tokens, filled.tokens])

    def discriminator_loss(params: Params) -> tuple[Array, tuple[Array, Grid, Array]]:
        network = gan.discriminator.network
        logits, features, own_loss = judged(network, params, gan.generator.params, window, texts, judge_key)
        loss = objectives.discriminator_loss(*logits, *masks)
        return loss + own_loss, (loss, logits[1], features)

    gradient, (loss, logits, features) = jax.grad(discriminator_loss, has_aux=True)(gan.discriminator.params)
    returns = objectives.returns(_rewards(gan, objective, filled, logits), objective.discount)

    def critic_loss(params: Params) -> Array:
        values = _values(gan._replace(critic=gan.critic.replace(params=params)), objective, window, features)
        return mean_over(masks[1], jnp.square(returns - values))

    critic_error, critic_gradient = jax.value_and_grad(critic_loss)(gan.critic.params)
    gan = gan._replace(
        discriminator=gan.discriminator.updated(gradient, loss),
        critic=gan.critic.updated(critic_gradient, critic_error),
    )
    losses = {"discriminator_loss": loss, "critic_loss": critic_error}
    return gan, losses | {"discriminator_gradient_norm": optax.tree.norm(gradient)}


def policy_gradient(
    gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]
) -> tuple[Params, MovingAverage, Metrics]:
    """Estimates the gradient of minus the reward on a `window`, summed over rows. It also updates the average."""
    window = window.with_complement() if objective.complement else window
    fill_key, dropout_key, judge_key = jax.random.split(key, 3)
    filled = window._replace(tokens=sample_fills(gan.generator, window, fill_key, dropout_key))
    judge = gan.discriminator
    scored = counted(gan.generator.network, filled)
    (logits,), features, _ = judged(
        judge.network, judge.params, gan.generator.params, window, filled.tokens[None], judge_key
    )
    rewards = _rewards(gan, objective, filled, logits)
    advantages = objectives.advantages(
        objective, rewards, scored, _values(gan, objective, window, features), gan.average
    )
    weights = advantages / 2 if objective.complement else advantages
    gradient, log_probs = reinforce(gan.generator, filled, weights, dropout_key)
    metrics = {"reward": mean_over(scored, rewards), "entropy": -mean_over(scored, log_probs)}
    return gradient, gan.average.updated(rewards, scored, objective.average_decay), metrics


def generator_step(gan: GAN, objective: Objective, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
    """Moves the generator of a `gan` along the policy gradient of an `objective` on a `window`."""
    gradient, average, metrics = policy_gradient(gan, objective, window, key)
    gan = gan._replace(generator=gan.generator.updated(gradient, -metrics["reward"]), average=average)
    return gan, metrics | {"gradient_norm": optax.tree.norm(gradient)}


def counted(generator: nn.Module, window: Window) -> Blanks:
    """Returns the blanks that are not padding."""
    return window.blank & up_to_end(window.tokens, _end(generator))


def judged(
    network: nn.Module, params: Params, generator_params: Params, window: Window, texts: Array, key: DropoutKey = None
) -> tuple[Array, Array, Array | float]:
    """Returns any discriminator's logits, the critic's features, and a loss that it has of its own."""
    if not isinstance(network, RatioDiscriminator):
        logits, features = cast(tuple[Array, Array], network.apply(params, window, texts, key))
        return logits, features, 0.0
    written = [cast(Array, network.generator.apply(generator_params, window._replace(tokens=text))) for text in texts]
    return cast(tuple[Array, Array, Array], network.apply(params, window, texts, jnp.stack(written), key))


def sample_fills(
    generator: Learner, window: Window, key: Key[Array, ""], dropout_key: Key[Array, ""]
) -> Int[Array, "rows length"]:
    """Fills a window's blanks, and pads each row after its end."""
    keys = jax.random.split(key, len(window.tokens))
    tokens = fill(generator.network, generator.params, window, keys, dropout_key=dropout_key)
    end = _end(generator.network)
    return tokens if end is None else jnp.where(window.blank & ~up_to_end(tokens, end), end, tokens)


def reinforce(generator: Learner, filled: Window, weights: Grid, dropout_key: Key[Array, ""]) -> tuple[Params, Grid]:
    """Returns the gradient of -Σ weights · log π, and log π. The dropout key must be the one that drew the fills."""

    def loss_fn(params: Params) -> tuple[Array, Grid]:
        log_probs = generator.network.apply(params, filled, dropout_key)
        return -jnp.sum(weights * log_probs), log_probs

    return jax.grad(loss_fn, has_aux=True)(generator.params)


def _end(generator: nn.Module) -> int | None:
    return getattr(generator, "end", None)


def _lift(gan: GAN) -> float:
    """Returns what is added to each reward.

    log D is never above 0, so a generator that can end its text would gain by ending it. log 2D pays as it costs.
    """
    return 0.0 if _end(gan.generator.network) is None else math.log(2)


def _rewards(gan: GAN, objective: Objective, filled: Window, logits: Grid) -> Grid:
    scored = counted(gan.generator.network, filled)
    rewards = objectives.rewards(logits, scored) + _lift(gan)
    return jnp.where(scored, objective.reward_fn(filled, rewards) if objective.reward_fn else rewards, 0)


def _values(gan: GAN, objective: Objective, window: Window, features: Array) -> Grid:
    blanks_ahead = objectives.returns(window.blank.astype(jnp.float32), objective.discount)
    return gan.critic.network.apply(gan.critic.params, features, blanks_ahead) + _lift(gan) * blanks_ahead
