"""Declares a setting once. Its check, its flag, its keyword and its entry in the manual follow from the declaration."""

import difflib
import functools
import numbers
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self, TypeVar, cast

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from jaxctrl.errors import JaxctrlError

LARGEST_INT = 2**31 - 1

Value = TypeVar("Value")
Values = dict[str, Any]
"""Settings by name, as they are typed or stored."""


class Flag(NamedTuple):
    """Describes a flag that does not follow from its setting's name and type.

    Attributes:
        spellings: In typer's notation.
        takes: The flag's type, where Python takes objects too. None if only Python takes the setting.
        metavar: Stands for the value in the help.
        default: Says in words what happens without it.
        is_basic: It is in the short help.
    """

    spellings: tuple[str, ...] = ()
    takes: object = ...
    metavar: str | None = None
    default: str | None = None
    is_basic: bool = False

    @classmethod
    def of(cls, field: FieldInfo) -> Self:
        """Returns the flag as it was declared."""
        return next((note for note in field.metadata if isinstance(note, cls)), cls())

    @classmethod
    def of_option(cls, name: str, field: FieldInfo) -> Self:
        """Returns the flag with its spellings. By default it goes by its name, and a switch has an opposite."""
        flag = cls.of(field)
        if flag.spellings:
            return flag
        words = name.replace("_", "-")
        return flag._replace(spellings=(f"--{words}/--no-{words}" if _is_switch(field) else f"--{words}",))


def setting(default: Value, description: str, flag: Flag | None = None, **limits: float) -> Value:
    """Declares a field of a `Checked` class. The limits are pydantic's: `ge`, `gt` and `le`."""
    field = pydantic.Field(default, description=description, **cast(Values, limits))
    if flag is not None:
        field.metadata.append(flag)
    return cast(Value, field)


class Checked(pydantic.BaseModel):
    """Frozen settings that refuse an unknown name, a wrong type and a value out of range."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True, arbitrary_types_allowed=True
    )

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        """Checks the values, and raises `JaxctrlError` for the first that is wrong."""
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            raise JaxctrlError(_explained(cls, error.errors()[0])) from None

    def given(self) -> Values:
        """Returns the settings that were given, and leaves out those that took their defaults."""
        names = self.model_fields_set
        return {name: value for name, value in vars(self).items() if name in names}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _as_python_types(cls, value: object, about: pydantic.ValidationInfo) -> object:
        """Converts NumPy's numbers, and the floats that pandas writes for a column of integers with gaps."""
        field = cls.model_fields[about.field_name or ""]
        if _is_switch(field):
            return bool(value) if value in (0, 1) else value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return value
        is_count = field.annotation in (int, int | None) and float(value).is_integer()
        return int(float(value)) if is_count or isinstance(value, numbers.Integral) else float(value)

    @pydantic.field_validator("*")
    @classmethod
    def _fits_in_32_bits(cls, value: object) -> object:
        if isinstance(value, int) and value > LARGEST_INT:
            raise ValueError(f"should be less than or equal to {LARGEST_INT}")
        return value


def check(name: str, value: object, kind: Hashable, **limits: float) -> None:
    """Checks one argument of a function as a setting would be."""
    _checker(name, kind, **limits).of({name: value})
    if kind in (int, int | None) and value is not None and not isinstance(value, numbers.Integral):
        raise JaxctrlError(f"{name} must be a valid integer, not {value!r}.")


@functools.lru_cache(maxsize=256)
def _checker(name: str, kind: Hashable, **limits: float) -> type[Checked]:
    fields: Values = {name: (kind, pydantic.Field(**cast(Values, limits)))}
    return pydantic.create_model(name, __base__=Checked, **fields)


def _is_switch(field: FieldInfo) -> bool:
    return field.annotation in (bool, bool | None)


def _explained(settings: type[Checked], error: ErrorDetails) -> str:
    *tables, name = map(str, error["loc"])
    for table in tables:
        settings = cast(type[Checked], settings.model_fields[table].annotation)
    where = "".join(f"In [{table}]: " for table in tables)
    if error["type"] == "model_type":
        return f"{name} must be a table of settings: write [{name}]."
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, settings.model_fields, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Settings: {', '.join(settings.model_fields)}."
        return f"{where}There is no setting {name!r}. {hint}"
    return f"{where}{name} must {error['msg'].partition('should ')[2]}, not {error['input']!r}."
