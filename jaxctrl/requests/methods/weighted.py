"""Weighted decoding, the PPLM paper's baseline."""

from typing import TYPE_CHECKING

from jaxctrl.requests.methods.contract import ByLoss, Situation
from jaxctrl.settings import Checked, Values, setting

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.objective import Objective

_PAPER_TOP_K = 5


class WeightedSettings(Checked):
    """The settings of the method `weighted`."""

    candidates: int = setting(10, "The likeliest tokens that a head weighs.", ge=1, le=1000)


class WeightedKind(ByLoss):
    """The method `weighted`."""

    name = "weighted"
    settings = WeightedSettings

    def defaults(self, situation: Situation) -> Values:
        return {"top_k": _PAPER_TOP_K} if situation.options.preset else {}

    def cut(self, spec: "Spec") -> int:
        return 0 if spec.has_lexical_loss else spec.candidates

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        from jaxctrl.core.methods.weighted import Weighted

        assert objective.loss is not None
        return Weighted(objective.loss, spec.abs_strength, spec.candidates)
