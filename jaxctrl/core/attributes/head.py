"""A linear classifier on the mean hidden state (Dathathri et al. 2020, section 4.3)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.numerics import einsum, per_row


class _RunningSum(NamedTuple):
    """The latest hidden state is held apart, since the steered one takes its place in the mean."""

    earlier: Float[Array, "rows width"]
    latest: Float[Array, "rows width"]
    length: Float[Array, "rows"]


class LinearHead(Attribute):
    """Steers towards the class `target`, which may differ from row to row."""

    weight: Float[Array, "classes width"]
    bias: Float[Array, "classes"]
    target: Int[ArrayLike, "#rows"]

    def init(self, text: Text) -> _RunningSum:
        total = jnp.sum(text.hidden, axis=1, where=text.present[..., None])
        return _RunningSum(total, jnp.zeros_like(total), text.present.sum(axis=1, dtype=jnp.float32))

    def advance(self, state: _RunningSum, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> _RunningSum:
        return _RunningSum(state.earlier + state.latest, hidden, state.length + 1)

    def log_likelihood(self, state: _RunningSum, prediction: Prediction) -> Float[Array, "rows"]:
        future = prediction.look_ahead()
        # As in the authors' code, the gradient flows through the look-ahead alone, if there is one.
        current = jax.lax.stop_gradient(prediction.hidden) if future.shape[1] else prediction.hidden
        total = state.earlier + current + future.sum(axis=1)
        return self._classify(total / (state.length[:, None] + future.shape[1]))

    def token_weights(self, state: _RunningSum, candidates: Candidates) -> Float[Array, "rows candidates"]:
        def with_token(hidden: Float[Array, "rows width"]) -> Float[Array, "rows"]:
            return self._classify((state.earlier + state.latest + hidden) / (state.length[:, None] + 1))

        return jax.vmap(with_token, out_axes=1)(candidates.hidden())

    def score(self, text: Text) -> Float[Array, "rows"]:
        return self._classify(jnp.mean(text.hidden, axis=1, where=text.present[..., None]))

    def _classify(self, mean: Float[Array, "rows width"]) -> Float[Array, "rows"]:
        log_probs = jax.nn.log_softmax(einsum("bd,cd->bc", mean, self.weight) + self.bias[None])
        return jnp.take_along_axis(log_probs, per_row(self.target, log_probs), axis=-1)[:, 0]
