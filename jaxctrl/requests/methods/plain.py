"""No steering. Targets still score the samples, and weigh the particles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.settings import setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.contract import Target
    from jaxctrl.targets.objective import Objective


class PlainSettings(TypedDict, total=False):
    """For the method `plain`."""

    logit_penalty: Annotated[float, setting(1.0, "CTRL's and transformers' repetition penalty, on raw logits.", gt=0)]


class PlainKind(MethodKind):
    name = "plain"
    settings = PlainSettings
    exclusive = ("logit_penalty",)
    steers = False

    def taken(self, targets: Sequence["Target"]) -> list["Target"]:
        return list(targets)

    def build(self, objective: "Objective", settings: PlainSettings, strength: float) -> "Method":
        from jaxctrl.core.methods.penalised import Penalised
        from jaxctrl.core.methods.plain import Plain

        return Plain() if settings["logit_penalty"] == 1 else Penalised(settings["logit_penalty"])
