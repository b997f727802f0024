"""Targets, fitted to one model."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.weighted_sum import OfReply, WeightedSum
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Target


class Aim:
    """`wanted` has each target's attribute as if none were avoided."""

    def __init__(
        self, pretrained: Pretrained, targets: Sequence[Target], settings: Mapping[str, Any], of_reply: bool = False
    ) -> None:
        self.pretrained, self.of_reply = pretrained, of_reply
        self.targets = [target.fitted(pretrained) for target in targets]
        self.wanted = [target.attribute(pretrained, settings) for target in self.targets]

    @functools.cached_property
    def attribute(self) -> Attribute | None:
        """All the targets as one, or None if there are none."""
        pairs = zip(self.targets, self.wanted, strict=True)
        parts = tuple(Avoid(attribute) if target.avoided else attribute for target, attribute in pairs)
        return (
            (OfReply if self.of_reply else WeightedSum)(parts, tuple(target.weight for target in self.targets))
            if parts
            else None
        )

    @property
    def highlights(self) -> list[str]:
        return [word for target in self.targets for word in target.highlights]
