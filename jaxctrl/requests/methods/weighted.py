"""Weighted decoding, the PPLM paper's baseline."""

from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from jaxctrl.requests.methods.contract import ByAttribute, Situation
from jaxctrl.settings import setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.objective import Objective

_PAPER_TOP_K = 5


class WeightedSettings(TypedDict, total=False):
    """For the method `weighted`."""

    candidates: Annotated[int, setting(10, "The likeliest tokens that a head weighs.", ge=1, le=1000)]


class WeightedKind(ByAttribute):
    name = "weighted"
    settings = WeightedSettings

    def defaults(self, situation: Situation) -> dict[str, Any]:
        return {"top_k": _PAPER_TOP_K} if situation.given.get("preset") else {}

    def cut(self, objective: "Objective", settings: WeightedSettings) -> int:
        return 0 if objective.is_lexical else settings["candidates"]

    def build(self, objective: "Objective", settings: WeightedSettings, strength: float) -> "Method":
        from jaxctrl.core.methods.weighted import Weighted

        attribute: Any = objective.steering
        return Weighted(attribute, abs(strength), **settings)
