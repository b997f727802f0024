"""From a method's name and the settings to the method itself."""

import dataclasses
from collections.abc import Callable

from jaxctrl.core.methods.contract import Method
from jaxctrl.core.methods.penalised import Penalised
from jaxctrl.core.methods.plain import Plain
from jaxctrl.core.methods.pplm import PPLM
from jaxctrl.core.methods.vector import Vector
from jaxctrl.core.methods.weighted import Weighted
from jaxctrl.generation.options import MethodName, Settings
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.directions import direction


def _from_settings(kind: type[Method]) -> Callable[[Aim, Settings], Method]:
    """For a method that takes the attribute, and settings under the names of its fields."""
    names = {field.name for field in dataclasses.fields(kind)} - {"strength"}

    def build(aim: Aim, settings: Settings) -> Method:
        chosen = {name: value for name, value in settings.items() if name in names}
        chosen |= {"eases_in": aim.of_reply} if "eases_in" in names else {}
        return kind(attribute=aim.beside_guides, **chosen)

    return build


METHODS: dict[MethodName, Callable[[Aim, Settings], Method]] = {
    "pplm": _from_settings(PPLM),
    "plain": lambda aim, settings: Plain() if settings["logit_penalty"] == 1 else Penalised(settings["logit_penalty"]),
    "weighted": _from_settings(Weighted),
    "vector": lambda aim, settings: Vector(direction(aim, settings)),
    "guided": lambda aim, settings: Plain(),
}
"""Each makes its method at a strength of 1, and `Job` puts the guides round it."""
