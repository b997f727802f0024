"""How far a model's prediction moves with its cache. Models differ in that by orders of magnitude."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.cache import Cache, Layers
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import perturb


def gradient_norms(model: LanguageModel, tokens: Int[Array, "rows positions"]) -> Float[Array, "rows layers"]:
    """Of the log-likelihood of other rows' words, by each layer's cache. They stand in for a topic."""
    cache = Cache(model.prefill(tokens[:, :-1]).layers, jnp.full(len(tokens), tokens.shape[1] - 1))
    words = jnp.roll(tokens[:, 1:], 1, axis=0)

    def loss_fn(delta: Layers) -> Float[Array, "rows"]:
        hidden, _ = model.step(model.embed(tokens[:, -1]), cache.with_delta(delta, jnp.zeros_like(cache.length)))
        return -jnp.take_along_axis(jax.nn.log_softmax(model.logits(hidden)), words, axis=-1).mean(axis=-1)

    return perturb(loss_fn, cache.layers, iterations=1, step_size=0.0).norms
