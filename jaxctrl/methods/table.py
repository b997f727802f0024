"""The methods by name, and their settings together."""

from jaxctrl.methods.contract import MethodKind
from jaxctrl.methods.guided import GuidedKind
from jaxctrl.methods.plain import PlainKind, PlainSettings
from jaxctrl.methods.pplm import PPLMKind, PPLMSettings
from jaxctrl.methods.vector import VectorKind
from jaxctrl.methods.weighted import WeightedKind, WeightedSettings

METHODS: dict[str, MethodKind] = {
    kind.name: kind for kind in (PPLMKind(), GuidedKind(), VectorKind(), WeightedKind(), PlainKind())
}


class MethodSettings(PPLMSettings, WeightedSettings, PlainSettings, total=False):
    pass
