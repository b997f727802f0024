"""A user's own `Method` object."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.contract import Method
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.runtime.sharing import shared
from jaxctrl.targets.contract import Target
from jaxctrl.targets.objective import Objective
from jaxctrl.targets.own import OwnAttribute, require_arrays


class OwnKind(MethodKind):
    """It is used as it is. Targets that do not reweigh only score its samples; without any, its `attribute` does."""

    takes_gradients = True
    knows_unsteered = False

    def __init__(self, method: Method) -> None:
        require_arrays(method)
        self.name = type(method).__name__
        self.method = method

    def taken(self, targets: Sequence[Target]) -> list[Target]:
        attribute = getattr(self.method, "attribute", None)
        if isinstance(attribute, Attribute) and not targets:
            return [dataclasses.replace(OwnAttribute.parse(attribute), option="method")]
        return list(targets)

    def build(self, objective: Objective, settings: Any, strength: float) -> Method:
        return shared(self.method if strength == 1 else self.method.scaled(strength), (id(self.method), strength))

    def contents(self) -> Method:
        return self.method
