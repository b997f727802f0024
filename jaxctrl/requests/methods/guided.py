"""Reweighing the model's own candidates. Guides, descriptions and experts do that on top of any other method too."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.settings import Flag, setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.contract import Target
    from jaxctrl.targets.objective import Objective


class GuideSettings(TypedDict, total=False):
    """For guides, experts, `like` and `unlike`, beside any method."""

    guide_candidates: Annotated[
        int,
        setting(100, "Only this many of the likeliest tokens can gain; 0 for all.", ge=0),
        Flag(default="100; 0 under auto's budget"),
    ]


class GuidedKind(MethodKind):
    name = "guided"
    proposes_plainly = True

    def taken(self, targets: Sequence["Target"]) -> list["Target"]:
        return [dataclasses.replace(target, reweighs=True) for target in super().taken(targets)]

    def build(self, objective: "Objective", settings: Any, strength: float) -> "Method":
        from jaxctrl.core.methods.plain import Plain

        return Plain()
