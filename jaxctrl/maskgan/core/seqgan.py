"""SeqGAN's generator update (Yu et al. 2017). Its discriminator trains by `discriminator_step`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.steps import GAN, Metrics, reinforce, sample_fills


def seqgan_step(gan: GAN, window: Window, key: Key[Array, ""], *, rollouts: int) -> tuple[GAN, Metrics]:
    """Rewards each prefix of a sample with the mean score of `rollouts` completions of it.

    The generator must be left to right. Only the shape and the labels of `window` are used.
    """
    sample_key, dropout_key, rollout_key = jax.random.split(key, 3)
    window = window._replace(blank=jnp.ones_like(window.blank))
    sample = window._replace(tokens=sample_fills(gan.generator, window, sample_key, dropout_key))
    positions = jnp.arange(window.tokens.shape[1])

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
    gradient, log_probs = reinforce(gan.generator, sample, rewards, dropout_key)
    metrics = {"reward": rewards[:, -1].mean(), "entropy": -log_probs.mean()}
    return gan._replace(generator=gan.generator.updated(gradient, -metrics["reward"])), metrics
