"""Declaring a setting once. Its check, its flag and its entry in the manual all follow from the declaration."""

import difflib
import numbers
import typing
import warnings
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import pydantic
from pydantic.fields import FieldInfo

from jaxctrl.errors import JaxctrlError

LARGEST_INT = 2**31 - 1


def setting(default: Any, description: str, **limits: Any) -> Any:
    """The limits are pydantic's: `ge`, `gt` and `le`."""
    return pydantic.Field(default, description=description, **limits)


class Flag(NamedTuple):
    """Goes beside a `setting` whose flag does not follow from its name and type.

    Attributes:
        spellings: In typer's notation.
        takes: The flag's type, where Python takes objects too. None if only Python takes the setting.
        default: Says in words what happens without it.
        is_basic: It is in the short help.
    """

    spellings: tuple[str, ...] = ()
    takes: Any = ...
    metavar: str | None = None
    default: str | None = None
    is_basic: bool = False

    @classmethod
    def of(cls, field: FieldInfo) -> Self:
        return next((each for each in field.metadata if isinstance(each, cls)), cls())

    @classmethod
    def of_option(cls, name: str, field: FieldInfo) -> Self:
        """Unless it has other spellings, it goes by its name, and a switch has an opposite."""
        flag = cls.of(field)
        words = name.replace("_", "-")
        usual = f"--{words}/--no-{words}" if field.annotation in (bool, bool | None) else f"--{words}"
        return flag._replace(spellings=flag.spellings or (usual,))


class Checked(pydantic.BaseModel):
    """Settings that refuse an unknown name, a wrong type and a value out of range."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            raise JaxctrlError(_explained(cls, error.errors()[0])) from None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _as_python_types(cls, value: Any, about: pydantic.ValidationInfo) -> Any:
        """So that NumPy's numbers compile, compare and serialise as Python's do."""
        if cls.model_fields[about.field_name or ""].annotation in (bool, bool | None):
            return bool(value) if value in (0, 1) else value
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        return value

    @pydantic.field_validator("*")
    @classmethod
    def _fits_in_32_bits(cls, value: Any) -> Any:
        if isinstance(value, int) and value > LARGEST_INT:
            raise ValueError(f"should be less than or equal to {LARGEST_INT}")
        return value


def declared(options: Any) -> type[Checked]:
    """The check of a `TypedDict` of settings. A type in quotes is too slow to import, and is left to its reader."""

    def resolved(hint: Any) -> Any:
        kind, *notes = typing.get_args(hint)
        return Annotated[Any, *notes] if isinstance(kind, typing.ForwardRef) else hint

    hints = {name: resolved(hint) for name, hint in options.__annotations__.items()}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # pydantic has an old method `schema`.
        return pydantic.create_model(options.__name__, __base__=Checked, **hints)


def check(name: str, value: Any, kind: Any, **limits: Any) -> None:
    """Checks one argument of a function as a setting would be."""
    field: Any = {name: (kind, pydantic.Field(**limits))}
    pydantic.create_model(name, __base__=Checked, **field).of({name: value})


def _explained(settings: Any, error: Any) -> str:
    *tables, name = error["loc"]
    for table in tables:
        settings = settings.model_fields[table].annotation
    where = "".join(f"In [{table}]: " for table in tables)
    if error["type"] == "model_type":
        return f"{name} must be a table of settings: write [{name}]."
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, settings.model_fields, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Settings: {', '.join(settings.model_fields)}."
        return f"{where}There is no setting {name!r}. {hint}"
    return f"{where}{name} must {error['msg'].partition('should ')[2]}, not {error['input']!r}."
