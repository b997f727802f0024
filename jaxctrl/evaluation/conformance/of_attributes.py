"""The checks of an `Attribute`. A part that it lacks is no fault, as long as it has one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.errors import LackError, require
from jaxctrl.evaluation.conformance.probes import (
    IS_FIRST_ROW,
    LAST,
    PRESENT,
    ROWS,
    Check,
    Kept,
    are_close,
    first_row,
    require_distribution,
    require_shape,
    require_state,
    tokens_of,
)

_Inputs = tuple[Text, Array, Array]
"""Texts, and the log-probabilities and the hidden state after each."""


class AttributeChecks:
    """Checks an attribute. Each method of `all` raises for one kind of fault."""

    def __init__(self, attribute: Attribute, model: LanguageModel) -> None:
        self._attribute = attribute
        self._model = model
        self._prefill = jax.jit(type(model).prefill)

    @property
    def all(self) -> list[Check]:
        """The checks, in order."""
        return [self.state, self.likelihood, self.weights, self.score, self.parts]

    def state(self) -> None:
        """Checks that the state keeps its layout."""
        text, log_probs, hidden = self._inputs()
        before, after = _states(self._attribute, text, hidden)
        require_state(before, after, "advance")
        amended, log_probs = self._attribute.amend(after, log_probs, log_probs)
        require_state(before, amended, "amend")
        require_distribution("What amend gives", log_probs, self._model)

    def likelihood(self) -> None:
        """Checks `log_likelihood` and its gradient."""
        if not self._has(_log_likelihood):
            return
        self._check("log_likelihood", _log_likelihood, rows=ROWS)
        attribute = self._attribute
        text, log_probs, hidden = self._inputs()

        def total(log_probs: Array, steered: Array) -> Array:
            return attribute.log_likelihood(_states(attribute, text, hidden)[1], _prediction(log_probs, steered)).sum()

        by_log_probs, by_hidden = jax.jit(jax.grad(total, (0, 1)))(log_probs, hidden)
        require(
            np.isfinite(by_log_probs).all() and np.isfinite(by_hidden).all(), "log_likelihood has no finite gradient."
        )
        require(by_log_probs.any() or by_hidden.any(), "The gradient of log_likelihood is zero, so it cannot steer.")
        require(not (attribute.is_lexical and by_hidden.any()), "It reads hidden states, so is_lexical must be false.")

    def weights(self) -> None:
        """Checks `token_weights`."""
        if self._has(_two_weights):
            self._check("token_weights", _two_weights, rows=ROWS, candidates=2)

    def score(self) -> None:
        """Checks `score`."""
        if self._has(_score):
            self._check("score", _score, rows=ROWS)

    def parts(self) -> None:
        """Checks that it has at least one of those three."""
        has_one = any(map(self._has, (_log_likelihood, _two_weights, _score)))
        require(has_one, "It has none of log_likelihood, token_weights and score. Add one.")

    def _has(self, part: Callable[..., Array]) -> bool:
        try:
            jax.eval_shape(part, self._attribute, *self._inputs())
        except LackError:
            return False
        return True

    def _check(self, name: str, part: Callable[..., Array], **axes: int) -> None:
        """Checks what all three parts owe."""
        usual, beside_others, padded_otherwise = (
            jax.jit(part)(self._attribute, *self._inputs(kept)) for kept in (True, IS_FIRST_ROW, PRESENT)
        )
        require_shape(f"What {name} gives", usual, **axes)
        require(not np.isnan(usual).any(), f"{name} gives NaN.")
        require(are_close(*map(first_row, (usual, beside_others))), f"In {name}, rows affect each other.")
        require(are_close(usual, padded_otherwise), f"{name} depends on padding. Read only where text.present holds.")

    def _inputs(self, kept: Kept = True) -> _Inputs:
        tokens = tokens_of(self._model, kept)
        hidden = self._prefill(self._model, tokens).hidden
        generated = PRESENT & (np.arange(PRESENT.shape[1]) > 1)
        log_probs = jax.nn.log_softmax(self._model.logits(hidden[LAST]))
        return Text(tokens, hidden, jnp.asarray(PRESENT), jnp.asarray(generated)), log_probs, hidden[LAST]


def _log_likelihood(attribute: Attribute, text: Text, log_probs: Array, hidden: Array) -> Array:
    return attribute.log_likelihood(_states(attribute, text, hidden)[1], _prediction(log_probs, hidden))


def _two_weights(attribute: Attribute, text: Text, log_probs: Array, hidden: Array) -> Array:
    candidates = Candidates(text.tokens[:, :2], lambda: jnp.stack([hidden] * 2))
    return attribute.token_weights(_states(attribute, text, hidden)[1], candidates)


def _score(attribute: Attribute, text: Text, log_probs: Array, hidden: Array) -> Array:
    return attribute.score(text)


def _prediction(log_probs: Array, hidden: Array) -> Prediction:
    return Prediction(log_probs, hidden, lambda: hidden[:, None])


def _states(attribute: Attribute, text: Text, hidden: Array) -> tuple[PyTree, PyTree]:
    """Returns the state before each text's last token, and after it."""
    before_last = text.present.at[LAST].set(False)
    state = attribute.init(text._replace(present=before_last, generated=jnp.zeros_like(before_last)))
    return state, attribute.advance(state, text.tokens[LAST], hidden)
