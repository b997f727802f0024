"""Logistic regression with a fixed prior, for a guide."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from jaxctrl.core.numerics import einsum, precision_scope

_STEPS = 25
_WEIGHT_PRECISION = 100.0
_BIAS_PRECISION = 0.01
"""The prior's. The first did best on held-out film reviews, for sums of embeddings of length 1."""


def fit_guide(
    features: Float[Array, "texts width"], targets: Float[Array, "texts classes"], used: Bool[Array, "texts"]
) -> tuple[Float[Array, "classes width"], Float[Array, "classes"]]:
    """Fits each class against the rest. Targets are probabilities.

    Each step is Newton's with a bound on the curvature (Böhning 1992), so one factorisation serves them all.
    """
    inputs = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1) * used[:, None]
    prior = jnp.full(inputs.shape[1], _WEIGHT_PRECISION, jnp.float32).at[-1].set(_BIAS_PRECISION)

    def step(_: Array, weights: Array) -> Array:
        errors = jax.nn.sigmoid(einsum("td,dc->tc", inputs, weights)) - targets
        return weights - cho_solve(curvature, einsum("td,tc->dc", inputs, errors) + prior[:, None] * weights)

    with precision_scope():
        curvature = cho_factor(einsum("td,te->de", inputs, inputs) / 4 + jnp.diag(prior))
        weights = jax.lax.fori_loop(0, _STEPS, step, jnp.zeros((len(prior), targets.shape[1]), jnp.float32))
    return weights[:-1].T, weights[-1]
