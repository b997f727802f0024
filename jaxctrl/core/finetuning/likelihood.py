"""Training by likelihood."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxctrl.core.lm.adapters import Adapter
from jaxctrl.core.lm.contract import LanguageModel

Metrics = dict[str, Float[Array, ""]]


class Texts(NamedTuple):
    """A batch, in which `counted` marks the tokens to learn. The first of a row never is."""

    tokens: Int[ArrayLike, "rows positions"]
    counted: Bool[ArrayLike, "rows positions"]


class Learning(NamedTuple):
    """An adapter and its optimiser's state."""

    adapter: Adapter
    optimizer_state: optax.OptState


def log_probs_of(
    model: LanguageModel,
    hidden: Float[Array, "rows length width"],
    tokens: Int[Array, "rows length"],
    scale: ArrayLike = 1.0,
) -> Float[Array, "rows length"]:
    """Returns each token's log-probability.

    Scoring the chosen tokens apart spares the backward pass a scatter into [rows, length, vocab].
    """
    hidden = hidden.reshape(-1, model.width)
    chosen = model.logits_of(hidden, tokens.reshape(-1, 1))[:, 0]
    return (scale * chosen - jax.nn.logsumexp(scale * model.logits(hidden), axis=-1)).reshape(tokens.shape)


def negative_log_likelihood(model: LanguageModel, texts: Texts) -> Float[Array, ""]:
    """Returns the sum over the counted tokens, in nats."""
    tokens, counted = map(jnp.asarray, texts)
    return -jnp.sum(log_probs_of(model, model.prefill(tokens[:, :-1]).hidden, tokens[:, 1:]), where=counted[:, 1:])


def updated(
    optimizer: optax.GradientTransformation,
    state: Learning,
    loss: Float[Array, ""],
    gradient: Adapter,
    count: ArrayLike,
) -> tuple[Learning, Metrics]:
    """Takes the loss and its gradient as sums over `count` tokens."""
    loss, gradient = jax.tree.map(lambda total: total / count, (loss, gradient))
    updates, optimizer_state = optimizer.update(gradient, state.optimizer_state, state.adapter)
    adapter: PyTree = optax.apply_updates(state.adapter, updates)
    return Learning(adapter, optimizer_state), {"loss": loss, "gradient_norm": optax.tree.norm(gradient)}
