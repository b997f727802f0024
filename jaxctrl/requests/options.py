"""Every option of `generate`, `stream` and `tune`, together. The commands read this before JAX is imported."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from jaxctrl.constraints.options import Guarantees, Shapes
from jaxctrl.requests.methods.guided import GuideSettings
from jaxctrl.requests.methods.table import METHODS, MethodSettings
from jaxctrl.requests.sections import Adapting, Machine, Output, Prompting, Sampling, Setup, Steering
from jaxctrl.settings import declared
from jaxctrl.targets.options import BagSettings, Targets


class RowOptions(
    Targets,
    Guarantees,
    Shapes,
    Adapting,
    Steering,
    Prompting,
    Output,
    Sampling,
    MethodSettings,
    GuideSettings,
    BagSettings,
    total=False,
):
    """The options that can differ from one request to the next."""


class Options(RowOptions, Setup, Machine, total=False):
    """The keyword arguments of `generate`, `generate_to_file`, `stream`, `tune` and `Engine`. See docs/settings.md."""


SECTIONS: dict[str, Any] = {
    "Targets": Targets,
    "Guarantees": Guarantees,
    "Shapes": Shapes,
    "Set-up": Setup,
    "Adapter": Adapting,
    "Steering": Steering,
    "Prompts": Prompting,
    "Output": Output,
    "Sampling": Sampling,
    **{f"Method {name}": kind.settings for name, kind in METHODS.items() if kind.settings.__annotations__},
    "Guides": GuideSettings,
    "Bags": BagSettings,
    "Machine": Machine,
}
CheckedOptions = declared(Options)
DEFAULTS: dict[str, Any] = {name: CheckedOptions.model_fields[name].default for name in RowOptions.__annotations__}


def section(kind: Any, values: Mapping[str, Any]) -> Any:
    """The values that a `TypedDict` declares, or else their defaults."""
    return {name: values.get(name, DEFAULTS[name]) for name in kind.__annotations__}


class Settings(NamedTuple):
    """A request's settings, each with a value. `method` has those of its own method."""

    steering: Steering
    prompting: Prompting
    output: Output
    sampling: Sampling
    guides: GuideSettings
    bags: BagSettings
    method: Any

    @classmethod
    def of(cls, values: Mapping[str, Any], of_method: Any) -> Self:
        kinds = (Steering, Prompting, Output, Sampling, GuideSettings, BagSettings, of_method)
        return cls(*(section(kind, values) for kind in kinds))

    def flat(self) -> dict[str, Any]:
        return {name: value for record in self for name, value in record.items()}
