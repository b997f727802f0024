"""Reading the JSON that jaxctrl and its neighbours store."""

from typing import Any, TypeVar

import pydantic

from jaxctrl.errors import JaxctrlError, require

Stored = TypeVar("Stored")


def parse_stored(kind: type[Stored], text: str | bytes, damaged: str) -> Stored:
    """Reads JSON as any type that pydantic knows. `damaged` is the message if it does not fit."""
    try:
        return pydantic.TypeAdapter(kind).validate_json(text, strict=True)
    except pydantic.ValidationError:
        raise JaxctrlError(damaged) from None


def parse_versioned(kind: type[Stored], text: str, damaged: str, *, source: Any, field: str, newest: int) -> Stored:
    """Looks at the format's number in `field` first, since a later format may have any other shape."""
    version = parse_stored(dict[str, Any], text, damaged).get(field)
    require(isinstance(version, int), damaged)
    require(version in range(1, newest + 1), f"{source} has format {version}. Upgrade jaxctrl to read it.")
    return parse_stored(kind, text, damaged)
