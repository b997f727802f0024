"""Fits a vector for each layer, with which a model writes as it does after an instruction, or writes given texts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.vector import Direction

ADAM = optax.scale_by_adam()


class Replies(NamedTuple):
    """Prompts with their replies, padded on the right.

    Attributes:
        places: Of the prompt's last token and of each of the reply's, which are those that predict.
        present: False on the places past a reply's end.
    """

    tokens: Int[Array, "rows positions"]
    places: Int[Array, "rows length"]
    present: Bool[Array, "rows length"]

    def at_places(self, values: Float[Array, "rows positions width"]) -> Float[Array, "rows length width"]:
        """Picks the values at the places from which a reply's tokens are predicted."""
        return jnp.take_along_axis(values, self.places[..., None], axis=1)


class Lesson(NamedTuple):
    """Replies, the hidden states that they had under an instruction, and where the vector is added.

    With no such states, the replies' own tokens are what is to be learnt.
    """

    replies: Replies
    instructed: Float[Array, "rows length width"] | None
    is_steered: Bool[Array, "rows positions"]


def read(model: LanguageModel, replies: Replies) -> tuple[Float[Array, "rows length width"], Float[Array, "layers"]]:
    """Returns the hidden states, and the median length of each layer's residual stream."""
    hidden, _, streams = model.prefill(replies.tokens)
    lengths = jnp.stack([jnp.linalg.norm(replies.at_places(stream), axis=-1) for stream in streams])
    return replies.at_places(hidden), jnp.nanmedian(jnp.where(replies.present[None], lengths, jnp.nan), axis=(1, 2))


def loss(direction: Direction, model: LanguageModel, lesson: Lesson) -> Float[Array, ""]:
    """Returns a token's mean KL of the instructed model from the steered one, or else its mean surprise."""
    replies = lesson.replies
    offset = jnp.where(lesson.is_steered[None, :, :, None], direction[:, None, None], 0.0)
    steered = jax.nn.log_softmax(model.logits(replies.at_places(model.prefill(replies.tokens, offset).hidden)))
    if lesson.instructed is None:
        next_tokens = jnp.take_along_axis(replies.tokens, replies.places + 1, axis=1, mode="clip")
        return -jnp.take_along_axis(steered, next_tokens[..., None], axis=-1)[..., 0].mean(where=replies.present)
    wanted = jax.nn.log_softmax(model.logits(lesson.instructed))
    return optax.losses.kl_divergence_with_log_targets(steered, wanted).mean(where=replies.present)


def distillation_step(
    direction: Direction, moments: optax.OptState, model: LanguageModel, lesson: Lesson, rates: Float[Array, "layers"]
) -> tuple[Direction, optax.OptState]:
    """Takes one step of Adam, at another rate in each layer."""
    update, moments = ADAM.update(jax.grad(loss)(direction, model, lesson), moments)
    return direction - rates[:, None] * jnp.asarray(update), moments
