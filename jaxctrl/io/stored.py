"""Reading the JSON that jaxctrl and its neighbours store."""

from pathlib import Path
from typing import TypeVar

import pydantic

from jaxctrl.errors import JaxctrlError, require

Stored = TypeVar("Stored")


def parse_stored(kind: type[Stored], text: str | bytes, damaged: str) -> Stored:
    """Reads JSON as any type that pydantic knows. If it does not fit, the message is `damaged` and the place."""
    try:
        return pydantic.TypeAdapter(kind).validate_json(text, strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise JaxctrlError(
            f"{damaged} ({place}: {first['msg']}.)" if place else f"{damaged} ({first['msg']}.)"
        ) from None


def parse_versioned(
    kind: type[Stored], text: str, damaged: str, *, source: str | Path, field: str, newest: int
) -> Stored:
    """Reads JSON whose `field` has its format's number. A later format may have any other shape."""
    version = parse_stored(dict[str, object], text, damaged).get(field)
    require(isinstance(version, int), damaged)
    require(version in range(1, newest + 1), f"{source} has format {version}. Upgrade jaxctrl to read it.")
    return parse_stored(kind, text, damaged)
