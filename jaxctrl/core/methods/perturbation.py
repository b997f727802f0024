"""PPLM's update rule, for any pytree and any loss (Dathathri et al. 2020, equation 3)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxctrl.core.numerics import per_row

TINY = 1e-15
"""What the authors' code adds to norms and to vanishing probabilities."""

_ROUNDING = 3e-4


class Perturbation(NamedTuple):
    """ΔH, the loss before each update, and the norms that the last update was divided by."""

    delta: tuple[PyTree, ...]
    losses: Float[Array, "rows updates"]
    norms: Float[Array, "rows layers"]


def perturb(
    loss_fn: Callable[[PyTree], Float[Array, "rows"]],
    like: Sequence[PyTree],
    *,
    iterations: int,
    step_size: Float[ArrayLike, "#rows"],
    norm_exponent: Float[ArrayLike, "#rows"] = 1.0,
    mask: Float[Array, "..."] | None = None,
    largest_norms: Float[Array, "rows layers"] | None = None,
) -> Perturbation:
    """Descends a loss from ΔH = 0, normalising the gradient of each layer in each row.

    Args:
        loss_fn: Maps ΔH to one loss for each row. Rows must not affect each other.
        like: One pytree for each layer, which gives ΔH its shapes. Every leaf has the rows first.
        iterations: The number of updates.
        step_size: The length of a step, if `norm_exponent` is 1.
        norm_exponent: A layer's gradient is divided by its norm to this power.
        mask: Multiplies every leaf of the gradient.
        largest_norms: If given, divide by the largest norm seen so far, starting from these.

    Example:
        >>> target = jnp.array([[3.0, 4.0]])
        >>> loss_fn = lambda delta: jnp.square(delta[0] - target).sum(axis=1)
        >>> perturb(loss_fn, [target], iterations=3, step_size=1.0).losses.round().tolist()
        [[25.0, 16.0, 9.0]]
    """
    perturbation, _, _ = observed_perturb(
        lambda delta: (loss_fn(delta), None),
        like,
        iterations=iterations,
        step_size=step_size,
        norm_exponent=norm_exponent,
        mask=mask,
        largest_norms=largest_norms,
    )
    return perturbation


def observed_perturb(
    loss_fn: Callable[[PyTree], tuple[Float[Array, "rows"], PyTree]],
    like: Sequence[PyTree],
    *,
    iterations: int,
    step_size: Float[ArrayLike, "#rows"],
    norm_exponent: Float[ArrayLike, "#rows"],
    mask: Float[Array, "..."] | None,
    largest_norms: Float[Array, "rows layers"] | None,
) -> tuple[Perturbation, Float[Array, "rows updates layers"], PyTree]:
    """Does what `perturb` does. It also returns each update's own norms, and what else the `loss_fn` gave for it."""

    def total_loss(delta: tuple[PyTree, ...]) -> tuple[Array, tuple[Array, PyTree]]:
        losses, observed = loss_fn(delta)
        return losses.sum(), (losses, observed)

    def update(carry: tuple[PyTree, Array], _: None) -> tuple[tuple[PyTree, Array], PyTree]:
        delta, earlier_norms = carry
        gradient, (losses, observed) = jax.grad(total_loss, has_aux=True)(delta)
        if mask is not None:
            gradient = jax.tree.map(lambda leaf: leaf * mask, gradient)
        own_norms = jnp.stack([_row_norms(layer) for layer in gradient], axis=1) + TINY
        norms = own_norms if largest_norms is None else jnp.maximum(own_norms, earlier_norms)
        delta = tuple(map(_descend, delta, gradient, rates(norms, step_size, norm_exponent).T))
        return (delta, norms), (losses, own_norms, observed)

    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, jnp.float32), tuple(like))
    rows = len(jax.tree.leaves(zeros)[0])
    norms = jnp.zeros((rows, len(zeros)), jnp.float32) if largest_norms is None else largest_norms
    (delta, norms), of_updates = jax.lax.scan(update, (zeros, norms), length=iterations)
    losses, own_norms, observed = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), of_updates)
    return Perturbation(delta, losses, norms), own_norms, observed


def rates(
    norms: Float[Array, "rows layers"], step_size: Float[ArrayLike, "#rows"], norm_exponent: Float[ArrayLike, "#rows"]
) -> Float[Array, "rows layers"]:
    """Returns what each layer's gradient is multiplied by."""
    return per_row(step_size, norms) / jnp.maximum(norms ** per_row(norm_exponent, norms), jnp.finfo(jnp.float32).tiny)


def kl_divergence(log_probs: Float[Array, "rows vocab"], reference: Float[Array, "rows vocab"]) -> Float[Array, "rows"]:
    """Returns the term that keeps the steered distribution near the unsteered one."""

    def floored(log_probs: Array) -> Array:
        probs = jnp.exp(log_probs)
        return jnp.where(probs <= TINY, probs + TINY, probs)

    probs = floored(log_probs)
    terms = probs * (jnp.log(probs) - jnp.log(floored(reference)))
    # Where the two differ by rounding alone, the gradient is noise, which a normalised step would blow up.
    differs = jnp.abs(terms).sum(axis=-1) > _ROUNDING
    return jnp.where(differs, terms.sum(axis=-1), jax.lax.stop_gradient(terms.sum(axis=-1)))


def fuse(
    log_probs: Float[Array, "rows vocab"], reference: Float[Array, "rows vocab"], share: Float[ArrayLike, "#rows"]
) -> Float[Array, "rows vocab"]:
    """Returns the normalised geometric mean of the steered distribution, with this share, and the unsteered one."""
    share = per_row(share, log_probs)
    return jax.nn.log_softmax(share * log_probs + (1 - share) * reference)


def _row_norms(layer: PyTree) -> Float[Array, "rows"]:
    squares = [jnp.square(leaf).reshape(len(leaf), -1).sum(axis=1) for leaf in jax.tree.leaves(layer)]
    return jnp.sqrt(jnp.stack(squares).sum(axis=0))


def _descend(layer: PyTree, gradient: PyTree, rate: Float[Array, "rows"]) -> PyTree:
    return jax.tree.map(lambda leaf, slope: leaf - per_row(rate, leaf) * slope, layer, gradient)
