"""Every option of `generate`, `stream` and `tune`, together. The commands read this before JAX is imported."""

from jaxctrl.constraints.options import Guarantees, Shapes, WritersRules
from jaxctrl.requests.methods.guided import GuideSettings
from jaxctrl.requests.methods.table import AUTO, METHODS, MethodSettings
from jaxctrl.requests.sections import Adapting, Machine, Output, Prompting, Sampling, Setup, Steering
from jaxctrl.settings import Checked, Values
from jaxctrl.targets.options import BagSettings, Targets


class Settings(Steering, Prompting, Output, Sampling, MethodSettings, GuideSettings, BagSettings):
    """The options that have a default to decide. A spec has a value for each."""


class CheckedRowOptions(Targets, Guarantees, WritersRules, Shapes, Adapting, Settings):
    """The options that can differ from one request to the next."""


class CheckedOptions(CheckedRowOptions, Setup, Machine):
    """What the user typed. `given()` tells it from what was left open."""


SECTIONS: dict[str, type[Checked]] = {
    "Targets": Targets,
    "Guarantees": Guarantees,
    "A writer's rules": WritersRules,
    "Shapes": Shapes,
    "Set-up": Setup,
    "Adapter": Adapting,
    "Steering": Steering,
    "Prompts": Prompting,
    "Output": Output,
    "Sampling": Sampling,
    **{f"Method {name}": kind.settings for name, kind in METHODS.items() if kind.settings.model_fields},
    "Guides": GuideSettings,
    "Bags": BagSettings,
    "Machine": Machine,
}

DEFAULTS: Values = {
    name: field.default
    for section in SECTIONS.values()
    for name, field in section.model_fields.items()
    if name in CheckedRowOptions.model_fields
}
"""The declared default of each option that can differ by request."""

NO_OPTIONS = CheckedOptions.model_construct()
ADDED_BY_A_ROW = ("require", "ban", "stop")
"""A request's own add to the run's. Any other option of its own replaces the run's."""


def is_at_default(name: str, value: object) -> bool:
    """Tells whether a value is the declared default, in any of the ways to write it."""
    if name == "method":
        return value is None or (isinstance(value, str) and value == AUTO)
    if DEFAULTS[name] == ():
        return value is None or (isinstance(value, list | tuple | dict) and not value)
    return value == DEFAULTS[name]
