"""A prompt's record: its content, the options that it carries, and the fields that go into its samples."""

import functools
import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import pydantic

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.tables import simple_name
from jaxctrl.requests.options import DEFAULTS, CheckedOptions
from jaxctrl.requests.prompts import Content, PromptLike
from jaxctrl.requests.spec import Spec
from jaxctrl.settings import Flag, Values

SAMPLE_FIELDS = (
    "prompt", "text", "continuation", "token_ids", "score", "dist", "prompt_index", "sample_index", "finish_reason",
)  # fmt: skip
SHAPE_FIELDS = ("value", "choice_probs")
COST_FIELDS = ("kl", "guarantee_kl")
LOG_PROB_FIELDS = ("tokens", "log_probs", "plain_log_probs")
_ORIGIN_FIELDS = ("format", "job", "contents", "settings", "model", "backend", "dtype", "version")

_OF_THE_WHOLE_RUN = (CheckedOptions.model_fields.keys() - DEFAULTS.keys()) | {"date", "log_probs", "attributes"}
_OTHER_NAMES = {
    "require": ("required", "requires", "required_words", "require_words"),
    "ban": ("banned", "bans", "banned_words", "ban_words"),
    "count": ("counts",),
    "stop": ("stops", "stop_sequences"),
    "length": ("max_new_tokens", "max_completion_tokens", "max_output_tokens"),
    "schema": ("response_format", "json_schema", "guided_json"),
    "regex": ("guided_regex",),
    "choices": ("guided_choice",),
}
_DECIMAL_COMMA = re.compile(r"^([-+]?\d+),(\d\d?)$")
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.000")
_NUMBERS = (int, float, int | None, float | None)


def _options_by_name() -> dict[str, str]:
    names = {other: option for option, others in _OTHER_NAMES.items() for other in others}
    for option, field in CheckedOptions.model_fields.items():
        names[option] = option
        for spelling in Flag.of(field).spellings:
            names[spelling.removeprefix("--").replace("-", "_")] = option
    return names


_OPTIONS = _options_by_name()


def option_of(field: str) -> str | None:
    """Returns the option that a field has the name of: as a keyword, as a flag, or as other tools call it."""
    return _OPTIONS.get(simple_name(field).replace("-", "_"))


def split(given: PromptLike) -> tuple[Content, Values]:
    """Returns a prompt's text or messages, and the other fields of its record."""
    fields: Values = dict(given) if isinstance(given, Mapping) else {"prompt": given}
    content = fields.pop("prompt") if "prompt" in fields else fields.pop("messages", None)
    require(isinstance(content, str | list | tuple), "A prompt must be a string or a list of messages.")
    return content, fields


def options_of(fields: Mapping[str, object]) -> Values:
    """Returns the options that a record sets. An empty cell sets nothing, and any other is read as its flag is."""
    options: Values = {}
    for field, value in fields.items():
        name = option_of(str(field))
        if name and name not in _OF_THE_WHOLE_RUN and not _is_empty(value) and _is_meant(name, value):
            require(name not in options, f"Two fields set {name}. Keep one.")
            options[name] = _from_cell(name, value) if isinstance(value, str) else value
    return options


def copied_fields(fields: Mapping[str, object], spec: Spec, warn: Callable[[str], None]) -> Values:
    """Returns the fields for the samples. One that a sample has too, or that looks like an option, gets a prefix."""
    taken = {*SAMPLE_FIELDS, *_ORIGIN_FIELDS}
    if spec.rules.shape:
        taken.update(SHAPE_FIELDS)
    if spec.measures_kl:
        taken.update(COST_FIELDS)
    if spec.log_probs:
        taken.update(LOG_PROB_FIELDS)

    copied: Values = {}
    for field, value in fields.items():
        name = field
        # A `date` is too common a field to rename.
        if field in taken or option_of(str(field)) in _OF_THE_WHOLE_RUN - {"date"}:
            name = f"input_{field}"
            while name in fields:
                name = f"input_{name}"
            cause = f"Samples have a field {field} of their own" if field in taken else f"A prompt cannot set {field}"
            warn(f"{cause}, so the prompts' becomes {name}.")
        copied[name] = _as_json(value)
    return copied


def _is_meant(name: str, value: object) -> bool:
    """Tells a rule from data. Tables often have a column `count`, `tools` or `case`, which is then only copied."""
    if name == "count":
        return "=" in str(value)
    if name == "tools":
        return "{" in str(value)
    return name != "case" or str(value).strip().lower() in ("lower", "upper")


def _is_empty(value: object) -> bool:
    """Tells whether a field sets nothing. pandas gives a gap as NaN."""
    if isinstance(value, numbers.Real):
        return math.isnan(value)
    if isinstance(value, Mapping):
        return value == {"type": "text"}  # OpenAI's way to ask for no shape.
    return value is None or (isinstance(value, str) and not value)


def _as_json(value: object) -> object:
    """Converts NumPy's numbers, and a gap, to what a file of samples can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _from_cell(name: str, cell: str) -> object:
    kind = CheckedOptions.model_fields[name].annotation
    if kind in _NUMBERS:
        cell = _DECIMAL_COMMA.sub(r"\1.\2", unicodedata.normalize("NFKC", cell).strip())
    if kind in (int, int | None) and _THOUSANDS_POINT.fullmatch(cell):
        raise JaxctrlError(f"{name} is {cell!r}, whose point may mark thousands. Write it with digits alone.")
    if name == "case":
        return cell.strip().lower()
    if name == "budget":  # It also takes a word, and reads text itself.
        return cell
    try:
        return _adapter(name).validate_python(cell)
    except pydantic.ValidationError as error:
        wanted = error.errors()[0]["msg"].partition("should ")[2].partition(",")[0]
        raise JaxctrlError(f"{name} must {wanted}, not {cell!r}.") from None


@functools.cache
def _adapter(name: str) -> pydantic.TypeAdapter[object]:
    return pydantic.TypeAdapter(cast(type, CheckedOptions.model_fields[name].annotation))
