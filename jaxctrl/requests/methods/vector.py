"""A fixed direction in the residual stream, from any target."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxctrl.errors import require
from jaxctrl.requests.methods.contract import MethodKind

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.contract import Target
    from jaxctrl.targets.objective import Objective


class VectorKind(MethodKind):
    name = "vector"
    absorbs_descriptions = True

    def taken(self, targets: Sequence["Target"]) -> list["Target"]:
        from jaxctrl.targets.expert import Expert

        are_experts = targets and all(isinstance(target, Expert) for target in targets)
        require(not are_experts, "Experts make no vector. Leave out the method.")
        return super().taken(targets)

    def build(self, objective: "Objective", settings: Any, strength: float) -> "Method":
        from jaxctrl.core.methods.vector import Vector

        return Vector(objective.direction[None], abs(strength))

    def with_unsteered(self, method: Any) -> "Method":
        from jaxctrl.core.methods.vector import PairedVector

        return PairedVector(method.direction, method.strength)
