"""A fixed direction in the residual stream, from any target."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxctrl.errors import require
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.targets.signals import DIRECTIONS, STEERING, Signal

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.contract import Use
    from jaxctrl.targets.objective import Objective


class VectorKind(MethodKind):
    """The method `vector`. Of a loss it takes the gradient."""

    name = "vector"
    takes = STEERING

    def __init__(self, prefers_weights: bool = False) -> None:
        self.prefers_weights = prefers_weights

    def check(self, uses: Sequence["Use"]) -> None:
        super().check(uses)
        require(
            any(use.taken & (Signal.LOSS | DIRECTIONS) for use in uses), "Experts make no vector. Leave out the method."
        )

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        from jaxctrl.core.methods.vector import PairedVector, Vector

        needs_unsteered = spec.reads_hidden_states or (spec.measures_kl and not spec.reads_unsteered_prompt)
        return (PairedVector if needs_unsteered else Vector)(objective.direction[None], spec.abs_strength)
