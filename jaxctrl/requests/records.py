"""The options that a prompt's record carries, under the names of their flags or of their keywords."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import pydantic

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.tables import simple_name
from jaxctrl.requests.options import CheckedOptions, Options, RowOptions
from jaxctrl.settings import Flag

_OF_THE_WHOLE_RUN = (Options.__annotations__.keys() - RowOptions.__annotations__.keys()) | {
    "date",
    "log_probs",
    "attributes",
}

_NAMES = {name: name for name in Options.__annotations__} | {
    spelling.removeprefix("--").replace("-", "_"): name
    for name, field in CheckedOptions.model_fields.items()
    for spelling in Flag.of(field).spellings
}
_NAMES |= dict.fromkeys(("required", "requires", "required_words", "require_words"), "require")
_NAMES |= dict.fromkeys(("banned", "bans", "banned_words", "ban_words"), "ban")
_NAMES |= {"stops": "stop", "max_new_tokens": "length"}


def option_of(field: str) -> str | None:
    return _NAMES.get(simple_name(field).replace("-", "_"))


def cannot_differ(field: str) -> bool:
    """Whether a field has the name of an option that no record can set. A `date` is too common a field to rename."""
    return option_of(field) in _OF_THE_WHOLE_RUN - {"date"}


def options_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """An empty cell sets nothing, and any other is read as its flag would be."""
    options: dict[str, Any] = {}
    for field, value in record.items():
        name = option_of(str(field))
        if name and name not in _OF_THE_WHOLE_RUN and value not in (None, ""):
            require(name not in options, f"Two fields set {name}. Keep one.")
            options[name] = _typed(name, value) if isinstance(value, str) else value
    return options


def _typed(name: str, cell: str) -> Any:
    kind: Any = CheckedOptions.model_fields[name].annotation
    adapter = pydantic.TypeAdapter(kind)
    number = re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", unicodedata.normalize("NFKC", cell).strip())
    try:
        return adapter.validate_python(number if kind in (int, float, int | None) else cell)
    except pydantic.ValidationError as error:
        raise JaxctrlError(
            f"{name} must {error.errors()[0]['msg'].partition('should ')[2].partition(',')[0]}, not {cell!r}."
        ) from None
