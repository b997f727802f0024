"""What the checks share: some texts, and ways to compare."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.errors import require

Check = Callable[[], None]
"""Raises a `JaxctrlError` that says what is wrong."""

Kept = Bool[ArrayLike, "#rows #positions"] | bool

ROWS = 3
POSITIONS = 7
LENGTHS = cast(Array, np.array([4, 6, 5], np.int32))
PRESENT = np.arange(POSITIONS)[None] < LENGTHS[:, None]
LAST = np.arange(ROWS), LENGTHS - 1
IS_FIRST_ROW = (np.arange(ROWS) == 0)[:, None]

_TOLERANCE = 2e-3
"""As a share of the largest value."""


def tokens_of(model: LanguageModel, kept: Kept = True) -> Int[Array, "rows positions"]:
    """Returns tokens that are always the same where they are `kept`, and others elsewhere."""
    tokens = np.random.default_rng(0).integers(model.vocab_size, size=(ROWS, POSITIONS), dtype=np.int32)
    return jnp.where(kept, tokens, (tokens + 1) % model.vocab_size)


def are_close(first: PyTree, second: PyTree) -> bool:
    """Tells whether two pytrees agree, within rounding."""

    def is_close(left: ArrayLike, right: ArrayLike) -> bool:
        one = np.asarray(left, float)
        other = np.asarray(right, float)
        size = np.abs(one).max(where=np.isfinite(one), initial=0)
        return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=_TOLERANCE * size)

    return all(map(is_close, jax.tree.leaves(first), jax.tree.leaves(second)))


def first_row(tree: PyTree) -> PyTree:
    """Returns the first row of every leaf."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


def require_shape(what: str, array: Array, **axes: int) -> None:
    """Refuses an array that does not have these axes."""
    expected = ", ".join(f"{name} = {size}" for name, size in axes.items())
    require(np.shape(array) == tuple(axes.values()), f"{what} has the shape {np.shape(array)}, not [{expected}].")


def require_state(before: PyTree, after: PyTree, part: str) -> None:
    """Refuses a state without rows, or a `part` that changes its layout."""

    def layout(state: PyTree) -> PyTree:
        return jax.tree.structure(state), [
            (np.shape(leaf), jax.dtypes.result_type(leaf)) for leaf in jax.tree.leaves(state)
        ]

    require(
        all(np.shape(leaf)[:1] == (ROWS,) for leaf in jax.tree.leaves(before)),
        "Every leaf of the state from init must have the rows as its first axis.",
    )
    require(layout(before) == layout(after), f"{part} must keep the structure, shapes and types of the state.")


def require_distribution(what: str, log_probs: Array, model: LanguageModel) -> None:
    """Refuses what is not log-probabilities over the vocabulary."""
    require_shape(what, log_probs, rows=ROWS, vocab=model.vocab_size)
    totals = np.exp(np.asarray(log_probs)).sum(axis=-1)
    require(are_close(np.ones(ROWS), totals), f"{what} must be log-probabilities. End with jax.nn.log_softmax.")
