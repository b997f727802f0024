"""A user's own `Method` object."""

import dataclasses
from collections.abc import Sequence

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.by_function import ProposalFn, as_method
from jaxctrl.core.methods.contract import Method
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.spec import Spec
from jaxctrl.runtime.memo import ByIdentity
from jaxctrl.runtime.sharing import shared
from jaxctrl.targets.contract import Target, Use
from jaxctrl.targets.objective import Objective
from jaxctrl.targets.own import OwnAttribute, require_arrays
from jaxctrl.targets.signals import REWEIGHING, Signal


class OwnKind(MethodKind):
    """Runs the object as it is. A target with a loss only scores its samples; without any, its `attribute` does."""

    takes = Signal.LOSS | REWEIGHING
    takes_gradients = True
    knows_unsteered = False

    def __init__(self, given: Method | ProposalFn) -> None:
        method = as_method(given)
        require_arrays(method)
        self.name = type(method).__name__
        self._method = method
        attribute = getattr(method, "attribute", None)
        self._targets: list[Target] = []
        if isinstance(attribute, Attribute):
            self._targets.append(dataclasses.replace(OwnAttribute.parse(attribute), option="method"))

    def check(self, uses: Sequence[Use]) -> None:
        if uses:
            super().check(uses)

    def own_targets(self) -> list[Target]:
        return self._targets

    def build(self, spec: Spec, objective: Objective) -> Method:
        """Scales the object. It has its own targets, so it gets the strength with its sign."""
        method = self._method if spec.strength == 1 else self._method.scaled(spec.strength)
        return shared(method, key=(ByIdentity(self._method), spec.strength))

    def users_method(self) -> Method:
        return self._method
