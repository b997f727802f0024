"""Another attribute of the same shape for each row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.numerics import arange


class ByRow(Attribute):
    """Every leaf of `stacked` has the rows as an added first axis. Each row's attribute sees a batch of one."""

    stacked: Attribute

    @property
    def is_lexical(self) -> bool:
        return self.stacked.is_lexical

    def init(self, text: Text) -> PyTree:
        return self._map(lambda own, _, text: own.init(text), text)

    def advance(self, state: PyTree, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> PyTree:
        return self._map(lambda own, _, *parts: own.advance(*parts), state, token, hidden)

    def log_likelihood(self, state: PyTree, prediction: Prediction) -> Float[Array, "rows"]:
        def of_row(own: Attribute, row: Array, state: PyTree, log_probs: Array, hidden: Array) -> Array:
            return own.log_likelihood(state, Prediction(log_probs, hidden, lambda: prediction.look_ahead()[row][None]))

        return self._map(of_row, state, prediction.log_probs, prediction.hidden)

    def score(self, text: Text) -> Float[Array, "rows"]:
        return self._map(lambda own, _, text: own.score(text), text)

    def token_weights(self, state: PyTree, candidates: Candidates) -> Float[Array, "rows candidates"]:
        def of_row(own: Attribute, row: Array, state: PyTree, tokens: Array) -> Array:
            ours = candidates._replace(tokens=tokens, hidden=lambda: candidates.hidden()[:, row][:, None])
            return own.token_weights(state, ours)

        return self._map(of_row, state, candidates.tokens)

    def need(self, state: PyTree) -> Float[Array, "rows"]:
        return self._map(lambda own, _, state: jnp.broadcast_to(own.need(state), (1,)), state)

    def amend(
        self, state: PyTree, log_probs: Float[Array, "rows vocab"], unsteered: Float[Array, "rows vocab"]
    ) -> tuple[PyTree, Float[Array, "rows vocab"]]:
        return self._map(lambda own, _, *parts: own.amend(*parts), state, log_probs, unsteered)

    def _map(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        def of_row(own: Attribute, row: Array, parts: PyTree) -> PyTree:
            result = function(own, row, *jax.tree.map(lambda leaf: leaf[None], parts))
            return jax.tree.map(lambda leaf: leaf[0], result)

        return jax.vmap(of_row)(self.stacked, arange(len(jax.tree.leaves(arguments)[0])), arguments)
