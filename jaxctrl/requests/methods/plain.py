"""No steering. Targets still score the samples, and weigh the particles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.targets.signals import Signal

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.contract import Use
    from jaxctrl.targets.objective import Objective


class PlainKind(MethodKind):
    """The method `plain`."""

    name = "plain"
    takes = Signal.NONE

    def check(self, uses: Sequence["Use"]) -> None:
        pass

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        from jaxctrl.core.methods.plain import Plain

        return Plain()
