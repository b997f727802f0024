"""Reweighs the model's own candidates. Guides, descriptions and experts do that on top of any other method too."""

from typing import TYPE_CHECKING

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.settings import Checked, Flag, setting
from jaxctrl.targets.signals import REWEIGHING

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.objective import Objective


class GuideSettings(Checked):
    """The settings of guides, experts, `like` and `unlike`, beside any method."""

    guide_candidates: int = setting(
        100,
        "Only this many of the likeliest tokens can gain; 0 for all.",
        Flag(default="100; 0 under auto's budget"),
        ge=0,
    )


class GuidedKind(MethodKind):
    """The method `guided`."""

    name = "guided"
    takes = REWEIGHING
    proposes_plainly = True

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        from jaxctrl.core.methods.plain import Plain

        return Plain()
