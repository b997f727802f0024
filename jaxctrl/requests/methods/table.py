"""The methods by name, and their settings together."""

from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.methods.guided import GuidedKind
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.methods.pplm import PPLMKind, PPLMSettings
from jaxctrl.requests.methods.vector import VectorKind
from jaxctrl.requests.methods.weighted import WeightedKind, WeightedSettings

AUTO = "auto"

METHODS: dict[str, MethodKind] = {
    kind.name: kind for kind in (PPLMKind(), GuidedKind(), VectorKind(), WeightedKind(), PlainKind())
}


class MethodSettings(PPLMSettings, WeightedSettings):
    """The settings that belong to one method each."""


def settings_of_others(name: str) -> list[str]:
    """Returns the settings that the method of this name has no use for."""
    return [setting for kind in METHODS.values() if kind.name != name for setting in kind.settings.model_fields]
