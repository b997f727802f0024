"""The checks of a `Method`."""

import functools

import jax
import numpy as np
from jaxtyping import PyTree

from jaxctrl.core.decoding.loop import decode_start
from jaxctrl.core.decoding.state import Prompts, sample_keys
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.core.methods.plain import Plain
from jaxctrl.errors import require
from jaxctrl.evaluation.conformance.probes import (
    IS_FIRST_ROW,
    LENGTHS,
    POSITIONS,
    PRESENT,
    ROWS,
    Check,
    Kept,
    are_close,
    first_row,
    require_distribution,
    require_state,
    tokens_of,
)


class MethodChecks:
    """Checks a method. Each method of `all` raises for one kind of fault."""

    def __init__(self, method: Method, model: LanguageModel) -> None:
        self._method = method
        self._model = model
        self._first_step = jax.jit(functools.partial(_first_step))  # Its own, so that its code is freed with it.

    @property
    def all(self) -> list[Check]:
        """The checks, in order."""
        return [self.state, self.proposal, self.unsteered]

    def state(self) -> None:
        """Checks that the state keeps its layout."""
        require_state(*self._run(self._method)[:2], "step")

    def proposal(self) -> None:
        """Checks that it proposes a distribution, whatever the other rows and the padding."""
        usual, beside_others, padded_otherwise = (
            self._run(self._method, kept)[2] for kept in (True, IS_FIRST_ROW, PRESENT)
        )
        require_distribution("The proposal's log_probs", usual.log_probs, self._model)
        require(
            np.ndim(usual.losses) == 2 and len(usual.losses) == ROWS, "The proposal's losses must be [rows, updates]."
        )
        require(are_close(*map(first_row, (usual, beside_others))), "In step, rows affect each other.")
        require(
            are_close(usual, padded_otherwise), "The proposal depends on padding. Read only where text.present holds."
        )

    def unsteered(self) -> None:
        """Checks what it says of the unsteered model."""
        own = self._run(self._method)[2]
        if own.unsteered is None and not self._method.gives_hidden:
            return
        plain = self._run(Plain())[2]
        require(
            own.unsteered is None or are_close(plain.log_probs, own.unsteered),
            "The proposal's unsteered is not the model's own distribution, so kl would be wrong. Leave it out.",
        )
        require(
            not self._method.gives_hidden or (own.hidden is not None and are_close(plain.hidden, own.hidden)),
            "With gives_hidden, the proposal's hidden must be the unsteered model's.",
        )

    def _run(self, method: Method, kept: Kept = True) -> tuple[PyTree, PyTree, Proposal]:
        return self._first_step(self._model, method, Prompts(tokens_of(self._model, kept), LENGTHS))


def _first_step(model: LanguageModel, method: Method, prompts: Prompts) -> tuple[PyTree, PyTree, Proposal]:
    start = decode_start(model, method, prompts, sample_keys(0, 0, np.arange(ROWS)), capacity=POSITIONS + 1)
    return start.method_state, *method.step(model, start.method_state, start.token, start.clock)
