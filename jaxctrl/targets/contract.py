"""What methods ask of a kind of target."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.value_guide import ValueGuide
from jaxctrl.errors import require
from jaxctrl.io.sources import exists
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.signals import Signal

Direction = Float[np.ndarray, "layers width"]


class Reader(NamedTuple):
    """The model that reads the text which a target is about, and how it reads.

    Attributes:
        pretrained: The model.
        is_chat: The text is a reply.
        date: For a chat template that prints one.
        phrases: A bag keeps its entries of several tokens.
        count_repeated_words: A word that a bag lists twice counts twice.
    """

    pretrained: Pretrained
    is_chat: bool = False
    date: str | None = None
    phrases: bool = True
    count_repeated_words: bool = False


class SecondReading(NamedTuple):
    """How a contrast reads the text again: after a `lead_in`, or under another model."""

    lead_in: str = ""
    expert: Pretrained | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Something to steer towards or away from. It offers `signals`, and has a method for each of those.

    Attributes:
        source: What the user wrote for it, less the weight.
        option: The option of `generate` that it was given as.
        weight: Scales its part in the steering and in the score.
        avoided: It was given as something to steer away from.
    """

    score_meaning: ClassVar[str] = "the attribute's own"
    """What its score is, in words."""

    source: str
    _: dataclasses.KW_ONLY
    option: str
    weight: float = 1.0
    avoided: bool = False

    @property
    def signals(self) -> Signal:
        """What it offers a method."""
        raise NotImplementedError

    @property
    def is_lexical(self) -> bool:
        """Whether its attribute looks at tokens alone. That decides which of PPLM's defaults apply."""
        return False

    @property
    def reads_hidden_states(self) -> bool:
        """Whether its token weights need the unsteered model's hidden states."""
        return False

    @property
    def model(self) -> str | None:
        """The model that it was made for."""
        return None

    @property
    def listed_words(self) -> Sequence[str]:
        """The words that show it in a text."""
        return ()

    @property
    def unused_words(self) -> Sequence[str]:
        """Those of them that cannot steer the model that it is fitted to."""
        return ()

    @property
    def users_attribute(self) -> Attribute | None:
        """The user's own object behind it, whose code and size we know nothing of."""
        return None

    @property
    def reading(self) -> SecondReading:
        """The second reading behind `Signal.CONTRAST`."""
        return SecondReading()

    def attribute(self, reader: Reader) -> Attribute:
        """Builds the attribute behind `Signal.LOSS` and `Signal.SCORE`, as if the target were not avoided."""
        raise NotImplementedError

    def token_weights(self, reader: Reader) -> TokenGuide | ValueGuide:
        """Builds the guide behind `Signal.WEIGHTS`, as if the target were not avoided."""
        raise NotImplementedError

    def direction(self, reader: Reader) -> Direction:
        """Finds what the method `vector` adds for it at a strength of 1."""
        raise NotImplementedError

    def text_scores(self, texts: Sequence[str], is_avoided: bool) -> "TextScores":
        """Rates finished texts, for `Signal.TEXT_SCORE`."""
        raise NotImplementedError

    def fitted(self, reader: Reader) -> Self:
        """Returns its version for a model, and refuses a model that it cannot serve. That is done once for each."""
        if reader not in self._fitted:
            self._fitted[reader] = self._fit(reader)
        return self._fitted[reader]

    def _fit(self, reader: Reader) -> Self:
        return self

    @functools.cached_property
    def _fitted(self) -> dict[Reader, Self]:
        return {}

    def contents(self) -> object:
        """Returns what a file of samples knows it by, whatever its path. One that ships goes by its name."""
        return self.source

    def portable(self) -> Self:
        """Returns the same target with a source that holds in any folder."""
        return self

    def as_option(self, taken: Signal) -> tuple[str, str]:
        """Returns the option and the text with which a named method would take these signals of it."""
        return self.option, self.describe()

    def describe(self) -> str:
        """Returns its source and its weight, as a user would type them."""
        return self.source if self.weight == 1 else f"{self.source}@{self.weight}"


class TextScores(NamedTuple):
    """Each text's score, higher for a better one, and what its particle's log-weight gains at a strength of 1."""

    scores: Float[np.ndarray, "texts"]
    log_weights: Float[np.ndarray, "texts"]


class Use(NamedTuple):
    """A target as one request uses it.

    Attributes:
        target: The target.
        taken: The signals that the method steers by. Its scores count whatever the method.
        is_avoided: The request steers away from it, by its option or by a strength below 0.
    """

    target: Target
    taken: Signal
    is_avoided: bool

    @property
    def signed_weight(self) -> float:
        """The target's weight, negative if it is avoided."""
        return -self.target.weight if self.is_avoided else self.target.weight


def split_weight(typed: str) -> tuple[str, float]:
    """Reads `SOURCE[@WEIGHT]`."""
    require(isinstance(typed, str), f"Expected a name, a path or words, not an object of type {type(typed).__name__}.")
    source, separator, suffix = typed.rpartition("@")
    try:
        weight = float(suffix)
    except ValueError:
        return typed, 1.0
    if not separator or exists(typed):
        return typed, 1.0
    require(0 < weight < math.inf, f"The weight in {typed!r} must be a number above 0.")
    return source, weight
