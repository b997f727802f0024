"""Targets, fitted to one model."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.weighted_sum import OfReply, WeightedSum
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Target
from jaxctrl.targets.pair import Pair


class Aim:
    """`wanted` has each target's attribute as if none were avoided."""

    def __init__(
        self, pretrained: Pretrained, targets: Sequence[Target], settings: Mapping[str, Any], of_reply: bool = False
    ) -> None:
        self.pretrained, self.of_reply = pretrained, of_reply
        self.targets = [target.fitted(pretrained) for target in targets]
        self.wanted = [target.attribute(pretrained, settings) for target in self.targets]
        self.pair = Pair.of(settings)

    @functools.cached_property
    def attribute(self) -> Attribute | None:
        """All the targets as one, or None if there are none."""
        return self._sum(self._turned())

    @functools.cached_property
    def beside_guides(self) -> Attribute | None:
        return self._sum([(target, part) for target, part in self._turned() if not target.is_guide])

    @functools.cached_property
    def guide(self) -> Attribute | None:
        guides = [(target, target.guide()) for target in self.targets if target.is_guide]
        return self._sum([(target, guide.opposite() if target.avoided else guide) for target, guide in guides])

    def _turned(self) -> list[tuple[Target, Attribute]]:
        pairs = zip(self.targets, self.wanted, strict=True)
        return [(target, Avoid(attribute) if target.avoided else attribute) for target, attribute in pairs]

    def _sum(self, parts: Sequence[tuple[Target, Attribute]]) -> Attribute | None:
        attributes, weights = tuple(part for _, part in parts), tuple(target.weight for target, _ in parts)
        return (OfReply if self.of_reply else WeightedSum)(attributes, weights) if parts else None

    @property
    def highlights(self) -> list[str]:
        return [word for target in self.targets for word in target.highlights]
