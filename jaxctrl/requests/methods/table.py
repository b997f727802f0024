"""The methods by name, and their settings together."""

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.methods.guided import GuidedKind
from jaxctrl.requests.methods.plain import PlainKind, PlainSettings
from jaxctrl.requests.methods.pplm import PPLMKind, PPLMSettings
from jaxctrl.requests.methods.vector import VectorKind
from jaxctrl.requests.methods.weighted import WeightedKind, WeightedSettings

METHODS: dict[str, MethodKind] = {
    kind.name: kind for kind in (PPLMKind(), GuidedKind(), VectorKind(), WeightedKind(), PlainKind())
}


class MethodSettings(PPLMSettings, WeightedSettings, PlainSettings, total=False):
    pass
