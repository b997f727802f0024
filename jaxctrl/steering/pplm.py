"""Plug and Play Language Models (Dathathri et al. 2020, arXiv 1912.02164)."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.attributes.bag import BagOfWords
from jaxctrl.attributes.contract import Attribute, Prediction, Text
from jaxctrl.attributes.weighted_sum import WeightedSum
from jaxctrl.errors import require
from jaxctrl.lm.cache import Cache, Layers
from jaxctrl.lm.contract import LanguageModel
from jaxctrl.numerics import per_row
from jaxctrl.steering.contract import Method, Proposal
from jaxctrl.steering.perturbation import TINY, perturb


class _State(NamedTuple):
    clean: Cache
    steered: Cache
    attribute: Any
    largest_norms: Float[Array, "rows layers"]


class PPLM(Method):
    """Before each token, moves the key-value cache up the gradient of an attribute's log-likelihood.

    The fields up to `steered_tokens` are traced, and may hold one value for each row. The rest are static.
    The defaults are those of the authors' script; `jaxctrl.generate` has tuned ones.

    Attributes:
        attribute: What to steer towards.
        step_size: The strength. At 0 this is plain sampling.
        norm_exponent: Each layer's gradient is divided by its norm to this power.
        kl_scale: The weight of KL(steered ‖ unsteered) in the loss.
        fusion: The steered distribution's share in its geometric mean with the unsteered one.
        steered_tokens: From this many new tokens on, the step size is 0.
        iterations: Updates for each token.
        horizon: How many positions an attribute's look-ahead covers.
        window: How many positions of the cache are updated; 0 for all.
        window_side: Which ones. The paper describes the newest; its code and samples use the oldest.
        decay: Once the text outgrows the window, scale the window's gradient by 1/window, ..., 1.
    """

    attribute: Attribute
    step_size: Float[ArrayLike, "#rows"] = 0.02
    norm_exponent: Float[ArrayLike, "#rows"] = 1.5
    kl_scale: Float[ArrayLike, "#rows"] = 0.01
    fusion: Float[ArrayLike, "#rows"] = 0.9
    steered_tokens: Int[ArrayLike, "#rows"] = 2**31 - 1
    iterations: int = struct.field(pytree_node=False, default=3)
    horizon: int = struct.field(pytree_node=False, default=1)
    window: int = struct.field(pytree_node=False, default=0)
    window_side: Literal["newest", "oldest"] = struct.field(pytree_node=False, default="oldest")
    decay: bool = struct.field(pytree_node=False, default=False)

    def init(self, model: LanguageModel, text: Text, cache: Cache) -> _State:
        require(self.window_side in ("newest", "oldest"), "window_side must be 'newest' or 'oldest'.")
        require(min(self.iterations, self.horizon, self.window) >= 0, "Use no negative iterations, horizon or window.")
        norms = jnp.zeros((len(cache.length), len(cache.layers)))
        return _State(cache, jax.tree.map(jnp.copy, cache), self.attribute.init(text), norms)

    def step(
        self, model: LanguageModel, state: _State, token: Int[Array, "rows"], index: Int[Array, ""]
    ) -> tuple[_State, Proposal]:
        embedding = model.embed(token)
        clean_hidden, entry = model.step(embedding, state.clean)
        clean = state.clean.append(entry)
        clean_log_probs = jax.nn.log_softmax(model.logits(clean_hidden))
        attribute_state = self.attribute.advance(state.attribute, token, clean_hidden)
        start, mask = self._window(state.steered)

        def loss_fn(delta: Layers) -> Float[Array, "rows"]:
            hidden, _ = model.step(embedding, state.steered.with_delta(delta, start))
            log_probs = jax.nn.log_softmax(model.logits(hidden))
            look_ahead = functools.cache(lambda: _look_ahead(model, clean, log_probs, self.horizon))
            likelihood = self.attribute.log_likelihood(attribute_state, Prediction(log_probs, hidden, look_ahead))
            return _kl_divergence(log_probs, clean_log_probs) * self.kl_scale - likelihood

        delta, losses, norms = perturb(
            loss_fn,
            jax.tree.map(lambda array: array[:, :, : mask.shape[1]], state.steered.layers),
            iterations=self.iterations,
            step_size=jnp.where(index < self.steered_tokens, self.step_size, 0.0),
            norm_exponent=self.norm_exponent,
            mask=mask[:, None, :, None] if self.decay else None,
            largest_norms=state.largest_norms if _only_bags(self.attribute) else None,
        )
        steered = state.steered.with_delta(delta, start).merged()
        hidden, entry = model.step(embedding, steered)
        fusion = per_row(self.fusion, clean_log_probs)
        fused = fusion * jax.nn.log_softmax(model.logits(hidden)) + (1 - fusion) * clean_log_probs
        return _State(clean, steered.append(entry), attribute_state, norms), Proposal(jax.nn.log_softmax(fused), losses)

    def _window(self, cache: Cache) -> tuple[Int[Array, "rows"], Float[Array, "rows window"]]:
        """Where each row's window starts, and the decay over it. Unused slots get no gradient anyway."""
        size = min(self.window or cache.capacity, cache.capacity)
        excess = jnp.maximum(cache.length - size, 0)
        ramp = jnp.arange(1, size + 1, dtype=jnp.float32) / size
        start = excess if self.window_side == "newest" else jnp.zeros_like(excess)
        return start, jnp.where(excess[:, None] > 0, ramp[None], 1.0)


def _only_bags(attribute: Attribute) -> bool:
    """With bags alone, the paper divides by the largest norm so far: a topic need not be in every word."""
    if isinstance(attribute, WeightedSum):
        return all(map(_only_bags, attribute.attributes))
    return isinstance(attribute, BagOfWords)


def _look_ahead(
    model: LanguageModel, cache: Cache, log_probs: Float[Array, "rows vocab"], horizon: int
) -> Float[Array, "rows horizon width"]:
    embedding = model.expected_embedding(jnp.exp(log_probs))
    if horizon == 1:
        return model.step(embedding, cache)[0][:, None]

    def feed(cache: Cache, _: None) -> tuple[Cache, Array]:
        hidden, entry = model.step(embedding, cache)
        return cache.append(entry), hidden

    return jax.lax.scan(feed, cache.grown(cache.capacity + horizon), length=horizon)[1].swapaxes(0, 1)


def _kl_divergence(
    log_probs: Float[Array, "rows vocab"], reference: Float[Array, "rows vocab"]
) -> Float[Array, "rows"]:
    def floored(log_probs: Array) -> Array:
        probs = jnp.exp(log_probs)
        return jnp.where(probs <= TINY, probs + TINY, probs)

    probs = floored(log_probs)
    return jnp.sum(probs * (jnp.log(probs) - jnp.log(floored(reference))), axis=-1)
