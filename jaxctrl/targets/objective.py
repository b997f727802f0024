"""A request's targets, fitted to its model."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.by_row import ByRow
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.weighted_sum import OfReply, WeightedSum
from jaxctrl.io.digests import digest
from jaxctrl.models.adapters import without_adapter
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.sharing import one_row, shared
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.description import Description, contrast_direction
from jaxctrl.targets.directions import FROM_TEXTS, Direction, direction_of, in_middle_layers
from jaxctrl.targets.expert import Expert
from jaxctrl.targets.guides.target import GuideLabel
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.text_scorer import TextScorer
from jaxctrl.targets.vectors.target import StoredVector
from jaxctrl.targets.words.target import Topic


class Objective:
    """Its attributes are for one row of a batch, and are built when they are first needed."""

    def __init__(self, reader: Reader, targets: Sequence[Target]) -> None:
        self.reader = reader
        self.targets: list[Target] = []
        for target in targets:
            other = next((each.loaded for each in self.targets if isinstance(each, Expert)), None)
            self.targets.append(target.fitted(reader, other) if isinstance(target, Expert) else target.fitted(reader))

    @functools.cached_property
    def attributes(self) -> list[tuple[Target, Attribute]]:
        """Of the targets that have one, as if none were avoided."""
        pairs = ((target, target.attribute(self.reader)) for target in self.targets)
        return [(target, attribute) for target, attribute in pairs if attribute is not None]

    @functools.cached_property
    def scorer(self) -> Attribute | None:
        """All the targets as one."""
        return self._sum(self._signed(self.attributes))

    @functools.cached_property
    def steering(self) -> Attribute | None:
        """Those that do not reweigh."""
        return self._sum(self._signed(pair for pair in self.attributes if not pair[0].reweighs))

    @functools.cached_property
    def guide(self) -> Attribute | None:
        """Those that do."""
        pairs = ((target, target.guide(self.reader)) for target in self.targets if target.reweighs)
        return self._sum([(target, guide.opposite() if target.avoided else guide) for target, guide in pairs if guide])

    @functools.cached_property
    def direction(self) -> Direction:
        """In the residual stream, from all the targets but the experts."""
        model = self.reader.pretrained.model
        total = np.zeros((model.depth, model.width), np.float32)
        for target, attribute in self.attributes:
            total += direction_of(target, attribute, self.reader) * target.weight * (-1 if target.avoided else 1)
        for target in self.targets:
            if isinstance(target, StoredVector):
                total += target.stored.direction * target.weight * (-1 if target.avoided else 1)
        if self.descriptions:
            total += in_middle_layers(contrast_direction(self.reader, *self.descriptions), FROM_TEXTS)
        return total

    @property
    def has_value(self) -> bool:
        """Whether a guide reads hidden states."""
        return any(isinstance(target, GuideLabel) and target.value is not None for target in self.targets)

    @property
    def has_only_guides(self) -> bool:
        """Among the targets that steer."""
        return all(
            target.reweighs and isinstance(target, GuideLabel | Topic) for target in self.targets if target.steers
        )

    @property
    def text_scorers(self) -> list[TextScorer]:
        return [target for target in self.targets if isinstance(target, TextScorer)]

    @property
    def descriptions(self) -> tuple[str, str] | None:
        """The wanted and the unwanted one, of which either may be empty."""
        texts = {target.avoided: target.source for target in self.targets if isinstance(target, Description)}
        return (texts.get(False, ""), texts.get(True, "")) if texts else None

    @property
    def experts(self) -> tuple[Pretrained, Pretrained] | None:
        """The wanted and the unwanted one. The model without its adapter stands in for one that is left out."""
        models = {
            target.avoided: target.loaded for target in self.targets if isinstance(target, Expert) and target.loaded
        }
        bare = next(map(without_adapter, models.values()), None)
        return (models.get(False, bare), models.get(True, bare)) if bare else None

    @property
    def is_lexical(self) -> bool:
        """Whether all the targets that steer and do not reweigh are."""
        return all(target.is_lexical or target.reweighs for target in self.targets if target.steers)

    @property
    def highlights(self) -> list[str]:
        return [word for target in self.targets for word in target.highlights]

    @functools.cached_property
    def digest(self) -> str:
        return digest([(each.contents(), each.weight, each.avoided, each.reweighs) for each in self.targets])

    def _signed(self, pairs: Iterable[tuple[Target, Attribute]]) -> list[tuple[Target, Attribute]]:
        return [(target, Avoid(attribute) if target.avoided else attribute) for target, attribute in pairs]

    def _sum(self, pairs: Sequence[tuple[Target, Attribute]]) -> Attribute | None:
        def for_a_batch(target: Target, attribute: Attribute) -> Any:
            """A user's own may be a whole network, so rows do not get a copy each."""
            if isinstance(target, OwnAttribute):
                return shared(attribute, (id(target.given), target.avoided))
            return ByRow(one_row(attribute))

        attributes = tuple(for_a_batch(*pair) for pair in pairs)
        weights = tuple(target.weight for target, _ in pairs)
        return (OfReply if self.reader.is_chat else WeightedSum)(attributes, weights) if pairs else None
