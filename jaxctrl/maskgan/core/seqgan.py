"""SeqGAN's generator update (Yu et al. 2017). Its discriminator trains by `discriminator_step`."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from jaxctrl.core.numerics import arange
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.objectives import RewardFn, mean_over
from jaxctrl.maskgan.core.steps import GAN, Metrics, counted, reinforce, sample_fills


def seqgan_step(
    gan: GAN,
    window: Window,
    key: Key[Array, ""],
    *,
    rollouts: int,
    centred: bool = False,
    reward_fn: RewardFn | None = None,
) -> tuple[GAN, Metrics]:
    """Rewards each prefix of a sample with the mean score of its completions, and updates the generator.

    Args:
        gan: Its generator must be left to right.
        window: Only its shape and its labels are used.
        key: Decides every draw.
        rollouts: How many completions each prefix has.
        centred: The batch's mean reward at each position is the baseline.
        reward_fn: As in `Objective`.
    """
    sample_key, dropout_key, rollout_key = jax.random.split(key, 3)
    window = window._replace(blank=jnp.ones_like(window.blank))
    sample = window._replace(tokens=sample_fills(gan.generator, window, sample_key, dropout_key))
    positions = arange(window.tokens.shape[1])

    def prefix_reward(last: Int[Array, ""]) -> Float[Array, "rows"]:
        prefixes = sample._replace(blank=window.blank & (positions > last)[None])

        def completion_score(key: Key[Array, ""]) -> Float[Array, "rows"]:
            completed = sample_fills(gan.generator, prefixes, key, dropout_key)
            logits, _ = gan.discriminator.network.apply(gan.discriminator.params, window, completed[None])
            return jax.nn.sigmoid(logits[0, :, -1])

        return jax.vmap(completion_score)(jax.random.split(jax.random.fold_in(rollout_key, last), rollouts)).mean(
            axis=0
        )

    rewards = jax.lax.map(prefix_reward, positions).T
    scored = counted(gan.generator.network, sample)
    rewards = reward_fn(sample, rewards) if reward_fn else rewards
    weights = jnp.where(scored, rewards - rewards.mean(axis=0, keepdims=True) if centred else rewards, 0)
    gradient, log_probs = reinforce(gan.generator, sample, weights, dropout_key)
    metrics = {"reward": rewards[:, -1].mean(), "entropy": -mean_over(scored, log_probs)}
    metrics["gradient_norm"] = optax.tree.norm(gradient)
    return gan._replace(generator=gan.generator.updated(gradient, -metrics["reward"])), metrics
