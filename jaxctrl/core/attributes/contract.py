"""What steering asks of an attribute."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, Shaped

from jaxctrl.errors import LackError


class Text(NamedTuple):
    """Texts as the unsteered model reads them, padded on the right.

    Attributes:
        tokens: The token ids, the start token first.
        hidden: The hidden state at each token.
        present: False on padding.
        generated: True on the tokens that follow the prompt.
    """

    tokens: Int[Array, "rows positions"]
    hidden: Float[Array, "rows positions width"]
    present: Bool[Array, "rows positions"]
    generated: Bool[Array, "rows positions"]


class Prediction(NamedTuple):
    """What the steered model makes of the latest token. Every part is differentiable.

    Attributes:
        log_probs: The distribution of the next token.
        hidden: The hidden state that it comes from.
        look_ahead: Feeds that distribution's expected embedding to the unsteered model, `horizon` times,
            and returns the hidden states. It costs nothing unless it is called.
    """

    log_probs: Float[Array, "rows vocab"]
    hidden: Float[Array, "rows width"]
    look_ahead: Callable[[], Float[Array, "rows horizon width"]]


class Candidates(NamedTuple):
    """The likeliest next tokens. `hidden` runs each through the model, and costs nothing unless it is called."""

    tokens: Int[Array, "rows candidates"]
    hidden: Callable[[], Float[Array, "candidates rows width"]]
    is_vocabulary: bool = False

    def pick(self, values: Shaped[Array, "#rows vocab"]) -> Shaped[Array, "#rows candidates"]:
        """Returns each candidate's value. Where they are all tokens in order, that spares a slow gather."""
        return values if self.is_vocabulary else jnp.take_along_axis(values, self.tokens, axis=-1)


class Attribute(struct.PyTreeNode):
    """Something that a text can have more or less of.

    A subclass is a dataclass and a pytree, so new weights of the same shape compile nothing. Its state is
    any pytree whose leaves have the rows as their first axis. Without a state, leave out `init` and
    `advance`. Rows must not affect each other.
    """

    @property
    def is_lexical(self) -> bool:
        """Whether it looks at `log_probs` and tokens alone, and need not show in every token, as a topic need not."""
        return False

    def init(self, text: Text) -> PyTree:
        """Returns the state for prompts less their last token, which comes through `advance`."""
        return ()

    def advance(self, state: PyTree, token: Int[Array, "rows"], hidden: Float[Array, "rows width"]) -> PyTree:
        """Takes in the latest token and its unsteered hidden state, before the next token is steered."""
        return state

    def log_likelihood(self, state: PyTree, prediction: Prediction) -> Float[Array, "rows"]:
        """Returns log p(attribute) if the text goes on as predicted. PPLM climbs its gradient."""
        raise self._lacks("log_likelihood(state, prediction)", "PPLM and the vector method need")

    def score(self, text: Text) -> Float[Array, "rows"]:
        """Rates finished texts, higher for more of the attribute. Needed only for ranking."""
        raise self._lacks("score(text)", "ranking needs")

    def token_weights(self, state: PyTree, candidates: Candidates) -> Float[Array, "rows candidates"]:
        """Returns the log of the factor by which weighted decoding multiplies each candidate."""
        raise self._lacks("token_weights(state, candidates)", "weighted decoding needs")

    def need(self, state: PyTree) -> Float[ArrayLike, "#rows"]:
        """Returns what a guide multiplies a vector's push by: below 1 where the text may get there anyway."""
        return 1.0

    def amend(
        self, state: PyTree, log_probs: Float[Array, "rows vocab"], unsteered: Float[Array, "rows vocab"]
    ) -> tuple[PyTree, Float[Array, "rows vocab"]]:
        """Has the last word on the steered distribution, for example to finish a phrase."""
        return state, log_probs

    def _lacks(self, part: str, needed_by: str) -> LackError:
        return LackError(f"{type(self).__name__} has no {part}, which {needed_by}. Add it to the class.")
