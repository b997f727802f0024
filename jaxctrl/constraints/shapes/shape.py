"""A shape, as users give it."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydantic

from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.shapes import patterns
from jaxctrl.constraints.shapes.expressions import Expression
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.entries import split_entries
from jaxctrl.io.sources import listed
from jaxctrl.io.text import read_text

SHAPE_OPTIONS = ("regex", "schema", "choices")
LONGEST_SOURCE = 100_000
MOST_CHOICES = 1000
_LONGEST_CHOICE = 200


class Shape(NamedTuple):
    """`source` is a pattern, or a schema or the choices as JSON. A schema may come from a pydantic `model`."""

    option: Literal["regex", "schema", "choices"]
    source: str
    model: type[pydantic.BaseModel] | None = None

    @property
    def recorded(self) -> Any:
        """The option's value, as a file can hold it."""
        return self.source if self.option == "regex" else json.loads(self.source)

    @property
    def choices(self) -> list[str]:
        return self.recorded if self.option == "choices" else []

    @property
    def expression(self) -> Expression:
        return _expression(self.option, self.source)

    def plain_value(self, text: str) -> Any:
        return json.loads(text) if self.option == "schema" else text.strip() if self.option == "choices" else text

    def value(self, text: str) -> Any:
        return self.model.model_validate_json(text) if self.model else self.plain_value(text)

    def finished(self, text: str) -> str:
        return text

    @property
    def drops_repeats(self) -> bool:
        return False


def shape_of(options: Shapes, reads_files: bool) -> Shape | None:
    """Refuses what cannot be enforced."""
    given = {name: getattr(options, name) for name in SHAPE_OPTIONS if getattr(options, name) is not None}
    require(len(given) < 2, f"A text has one shape. Give only one of {' and '.join(given)}.")
    if "choices" in given:
        return Shape("choices", json.dumps(_choices(given["choices"])))
    if not given:
        return None
    with shallow():
        shape = Shape("regex", given["regex"]) if "regex" in given else _schema(given["schema"], reads_files)
        require(
            len(shape.source) <= LONGEST_SOURCE,
            f"The {shape.option} is over the limit of {LONGEST_SOURCE:,} characters. Use a part of it.",
        )
        _expression(shape.option, shape.source)
    return shape


@contextlib.contextmanager
def shallow() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise JaxctrlError("The shape is nested too deeply, or refers only to itself. Flatten it.") from None


@functools.lru_cache(maxsize=64)
def _expression(option: str, source: str) -> Expression:
    if option == "regex":
        return patterns.matching(source)
    from jaxctrl.constraints.shapes import schemas  # jsonschema is slow to import.

    return schemas.valid_under(json.loads(source))


def _schema(given: Any, reads_files: bool) -> Shape:
    model = given if isinstance(given, type) and issubclass(given, pydantic.BaseModel) else None
    if isinstance(given, str | Path):
        given = _parsed(given, reads_files)
    require(model or isinstance(given, Mapping), "A schema must be a JSON object, a file of one, or a pydantic model.")
    try:
        return Shape("schema", json.dumps(model.model_json_schema() if model else dict(given), allow_nan=False), model)
    except (TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise JaxctrlError(f"The schema cannot be written as JSON: {error}. Correct it.") from None


def _parsed(given: str | Path, reads_files: bool) -> Any:
    is_file = isinstance(given, Path) or not given.lstrip().startswith("{")
    require(reads_files or not is_file, "A request's own schema cannot name a file. Give the schema itself.")
    try:
        return json.loads(read_text(Path(given)) if is_file else str(given), parse_float=_finite)
    except ValueError as error:
        raise JaxctrlError(f"{given if is_file else 'The schema'} is not valid JSON: {error}. Correct it.") from None


def _finite(number: str) -> float:
    require(math.isfinite(value := float(number)), f"The schema's number {number} is too large. Leave it out.")
    return value


def _choices(given: Any) -> list[str]:
    """A text is parted as other lists are. The items of a list stay whole."""
    items = split_entries(given) if isinstance(given, str) else listed(given)
    require(all(isinstance(item, str) for item in items), f"choices takes text or a list of texts, not {given!r:.60}.")
    choices = list(dict.fromkeys(item.strip() for item in items))
    require(
        2 <= len(choices) <= MOST_CHOICES and all(0 < len(each) <= _LONGEST_CHOICE for each in choices),
        f'Give 2 to {MOST_CHOICES:,} different choices of 1 to {_LONGEST_CHOICE} characters, like "yes, no".',
    )
    return choices
