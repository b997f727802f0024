"""The checks of an `Attribute`. A part that it lacks is no fault, as long as it has one."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxctrl.conformance.probes import (
    IS_FIRST_ROW,
    LENGTHS,
    PRESENT,
    ROWS,
    Check,
    are_close,
    first_row,
    require_distribution,
    require_shape,
    require_state,
    tokens_of,
)
from jaxctrl.core.attributes.contract import Attribute, Candidates, Prediction, Text
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.errors import LackError, require

_LAST = np.arange(ROWS), LENGTHS - 1
_Part = Callable[[Attribute, Any, Text, Prediction], Any]


class AttributeChecks:
    def __init__(self, attribute: Attribute, model: LanguageModel) -> None:
        self._attribute, self._model, self._prefill = attribute, model, jax.jit(type(model).prefill)
        self._has_a_part = False

    @property
    def all(self) -> list[Check]:
        return [self.state, self.likelihood, self.weights, self.score, self.parts]

    def state(self) -> None:
        text, prediction = self._inputs()
        before, after = _states(self._attribute, text, prediction)
        require_state(before, after, "advance")
        amended, log_probs = self._attribute.amend(after, prediction.log_probs, prediction.log_probs)
        require_state(before, amended, "amend")
        require_distribution("What amend gives", log_probs, self._model)

    def likelihood(self) -> None:
        attribute, (text, prediction) = self._attribute, self._inputs()
        if not self._is_there("log_likelihood", lambda own, state, _, it: own.log_likelihood(state, it), rows=ROWS):
            return

        def total(log_probs: Any, hidden: Any) -> Any:
            own = Prediction(log_probs, hidden, lambda: hidden[:, None])
            return attribute.log_likelihood(_states(attribute, text, prediction)[1], own).sum()

        by_log_probs, by_hidden = jax.jit(jax.grad(total, (0, 1)))(*prediction[:2])
        require(
            np.isfinite(by_log_probs).all() and np.isfinite(by_hidden).all(), "log_likelihood has no finite gradient."
        )
        require(by_log_probs.any() or by_hidden.any(), "The gradient of log_likelihood is zero, so it cannot steer.")
        require(not (attribute.is_lexical and by_hidden.any()), "It reads hidden states, so is_lexical must be false.")

    def weights(self) -> None:
        def of_two(attribute: Attribute, state: Any, text: Text, prediction: Prediction) -> Any:
            return attribute.token_weights(
                state, Candidates(text.tokens[:, :2], lambda: jnp.stack([prediction.hidden] * 2))
            )

        self._is_there("token_weights", of_two, rows=ROWS, candidates=2)

    def score(self) -> None:
        self._is_there("score", lambda attribute, _, text, __: attribute.score(text), rows=ROWS)

    def parts(self) -> None:
        require(self._has_a_part, "It has none of log_likelihood, token_weights and score. Add one.")

    def _is_there(self, name: str, part: _Part, **axes: int) -> bool:
        """Checks what all three parts owe."""

        @jax.jit
        def compiled(attribute: Attribute, text: Text, log_probs: Any, hidden: Any) -> Any:
            prediction = Prediction(log_probs, hidden, lambda: hidden[:, None])
            return part(attribute, _states(attribute, text, prediction)[1], text, prediction)

        def result(kept: Any = True) -> Any:
            text, prediction = self._inputs(kept)
            return compiled(self._attribute, text, *prediction[:2])

        had_a_part, self._has_a_part = self._has_a_part, True
        with contextlib.suppress(LackError):
            require_shape(f"What {name} gives", usual := result(), **axes)
            require(not np.isnan(usual).any(), f"{name} gives NaN.")
            require(are_close(*map(first_row, (usual, result(IS_FIRST_ROW)))), f"In {name}, rows affect each other.")
            require(
                are_close(usual, result(PRESENT)), f"{name} depends on padding. Read only where text.present holds."
            )
            return True
        self._has_a_part = had_a_part
        return False

    def _inputs(self, kept: Any = True) -> tuple[Text, Prediction]:
        tokens = tokens_of(self._model, kept)
        hidden = self._prefill(self._model, tokens).hidden
        masks: Any = PRESENT, PRESENT & (np.arange(PRESENT.shape[1]) > 1)
        latest = hidden[_LAST]
        prediction = Prediction(jax.nn.log_softmax(self._model.logits(latest)), latest, lambda: latest[:, None])
        return jax.device_put(Text(tokens, hidden, *masks)), prediction


def _states(attribute: Attribute, text: Text, prediction: Prediction) -> tuple[Any, Any]:
    """Before each text's last token, and after it."""
    before_last = text.present.at[_LAST].set(False)
    state = attribute.init(text._replace(present=before_last, generated=jnp.zeros_like(before_last)))
    return state, attribute.advance(state, text.tokens[_LAST], prediction.hidden)
