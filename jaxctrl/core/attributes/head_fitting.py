"""Fitting a linear head to fixed features."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxctrl.core.numerics import einsum

_STEPS = 300
_LEARNING_RATE = 0.02
_SMALLEST_SPREAD = 1e-6

Layer = tuple[Float[Array, "classes width"], Float[Array, "classes"]]


def fit_head(
    features: Float[Array, "texts width"],
    labels: Int[Array, "texts"],
    used: Bool[Array, "texts"],
    penalty: Float[Array, ""],
    classes: int,
) -> Layer:
    """Fits a logistic regression to the texts that are `used`, with an L2 penalty on standardised features."""
    shares = used / used.sum()
    centre = einsum("t,td->d", shares, features)
    spread = jnp.sqrt(einsum("t,td->d", shares, jnp.square(features - centre[None]))) + _SMALLEST_SPREAD
    standard = (features - centre[None]) / spread[None]
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def loss_fn(layer: Layer) -> Array:
        logits = einsum("td,cd->tc", standard, layer[0]) + layer[1][None]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return jnp.sum(shares * losses) + penalty / 2 * jnp.square(layer[0]).sum()

    def step(carry: tuple[PyTree, PyTree], _: None) -> tuple[tuple[PyTree, PyTree], None]:
        layer, state = carry
        updates, state = optimizer.update(jax.grad(loss_fn)(layer), state)
        return (optax.apply_updates(layer, updates), state), None

    start = (jnp.zeros((classes, features.shape[1]), jnp.float32), jnp.zeros(classes, jnp.float32))
    ((weight, bias), _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=_STEPS)
    weight = weight / spread[None]
    return weight, bias - einsum("cd,d->c", weight, centre)
