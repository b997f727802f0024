"""Builds the signals that a request takes of its targets, as the arrays of one row."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.by_row import ByRow
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.weighted_sum import OfReply, WeightedSum
from jaxctrl.core.decoding.loop import score_texts
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.errors import LackError
from jaxctrl.models.adapters import without_adapter
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.memo import ByIdentity
from jaxctrl.runtime.sharing import joined, one_row, shared, split
from jaxctrl.targets.contract import Direction, Reader, Use
from jaxctrl.targets.description import contrast_direction
from jaxctrl.targets.directions import direction_of_loss
from jaxctrl.targets.signals import DIRECTIONS, Signal


class Objective:
    """Sums each kind of signal over the targets. Each sum is built when it is first needed."""

    def __init__(self, reader: Reader, uses: Sequence[Use]) -> None:
        self.reader = reader
        self.uses = uses
        self._attributes: dict[Use, Attribute] = {}

    @functools.cached_property
    def loss(self) -> Attribute | None:
        """The attribute that PPLM and weighted decoding steer by."""
        return self._sum([(use, self._signed_attribute(use)) for use in self._taking(Signal.LOSS)])

    @functools.cached_property
    def token_weights(self) -> Attribute | None:
        """The guide that reweighs what the method proposes."""
        terms: list[tuple[Use, Attribute]] = []
        for use in self._taking(Signal.WEIGHTS):
            guide = use.target.token_weights(self.reader)
            terms.append((use, guide.opposite() if use.is_avoided else guide))
        return self._sum(terms)

    @functools.cached_property
    def direction(self) -> Direction:
        """What the method `vector` adds. Two descriptions give one direction between them."""
        pretrained = self.reader.pretrained
        total = np.zeros((pretrained.model.depth, pretrained.model.width), np.float32)
        for use in self._taking(Signal.LOSS | DIRECTIONS):
            if Signal.LOSS in use.taken:
                total += direction_of_loss(self._attribute(use), pretrained) * use.signed_weight
            elif not use.target.reading.lead_in:
                total += use.target.direction(self.reader) * use.signed_weight
        if descriptions := lead_ins(self._taking(DIRECTIONS)):
            total += contrast_direction(self.reader, *descriptions)
        return total

    @functools.cached_property
    def score(self) -> Attribute | LackError:
        """The attribute that scores finished tokens, or else why there is none."""
        scoring = [use for use in self.uses if Signal.SCORE in use.target.signals]
        total = self._sum([(use, self._signed_attribute(use)) for use in scoring])
        if total is None:
            return LackError("Ranking needs something to aim at. Add a topic, a head, a scorer or an attribute.")
        if any(use.target.users_attribute is not None for use in scoring):
            texts = Prompts.pad([[0]])
            try:
                jax.eval_shape(score_texts, self.reader.pretrained.model, joined(*split(total)), texts, texts.lengths)
            except LackError as error:
                return error
        return total

    def _taking(self, signals: Signal) -> list[Use]:
        return [use for use in self.uses if use.taken & signals]

    def _attribute(self, use: Use) -> Attribute:
        if use not in self._attributes:
            self._attributes[use] = use.target.attribute(self.reader)
        return self._attributes[use]

    def _signed_attribute(self, use: Use) -> Attribute:
        return Avoid(self._attribute(use)) if use.is_avoided else self._attribute(use)

    def _sum(self, terms: Sequence[tuple[Use, Attribute]]) -> Attribute | None:
        if not terms:
            return None
        attributes = tuple(_for_one_row(use, attribute) for use, attribute in terms)
        weights = tuple(use.target.weight for use, _ in terms)
        return OfReply(attributes, weights) if self.reader.is_chat else WeightedSum(attributes, weights)


def lead_ins(uses: Sequence[Use]) -> tuple[str, str] | None:
    """Returns the wanted and the unwanted description among these targets. Either may be empty."""
    texts = {use.is_avoided: text for use in uses if (text := use.target.reading.lead_in)}
    return (texts.get(False, ""), texts.get(True, "")) if texts else None


def experts(uses: Sequence[Use]) -> tuple[Pretrained, Pretrained] | None:
    """Returns the wanted and the unwanted expert. The model without its adapter stands in for one that is left out."""
    models = {use.is_avoided: model for use in uses if (model := use.target.reading.expert)}
    if not models:
        return None
    bare = without_adapter(next(iter(models.values())))
    return models.get(False, bare), models.get(True, bare)


def _for_one_row(use: Use, attribute: Attribute) -> Attribute:
    """Adds an axis for rows. A user's own attribute may be a whole network, so rows share that."""
    if (own := use.target.users_attribute) is not None:
        return shared(attribute, key=(ByIdentity(own), use.is_avoided))
    return ByRow(one_row(attribute))
