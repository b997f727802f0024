"""A shape, as users give it."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import pydantic

from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.shapes import excerpts, patterns
from jaxctrl.constraints.shapes.calls import calls_expression
from jaxctrl.constraints.shapes.expressions import Expression, either
from jaxctrl.constraints.shapes.tools import AUTO, Toolkit, toolkit_of
from jaxctrl.constraints.shapes.wrappers import unwrapped
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.entries import entries_or_file, split_entries
from jaxctrl.io.sources import listed
from jaxctrl.io.text import read_text
from jaxctrl.models.tool_calls import CallFormat, Reply
from jaxctrl.settings import Values

if TYPE_CHECKING:
    from jaxctrl.constraints.shapes.documents import Document

SHAPE_OPTIONS = ("regex", "schema", "choices", "tools")
LONGEST_SOURCES = {"regex": 100_000, "schema": 1_000_000, "tools": 1_000_000}
MOST_CHOICES = 1000
_LONGEST_CHOICE = 200


class Shape(NamedTuple):
    """The form of a whole text.

    Attributes:
        option: The option that it was given as.
        source: A pattern; or a schema, the choices or the tools, as JSON.
        model: The pydantic model that the schema came from.
        prompt: What its excerpts are taken from, once that is known.
        toolkit: The tools that the text may call. Beside a schema, the text is either calls or a value.
    """

    option: Literal["regex", "schema", "choices", "tools"]
    source: str
    model: type[pydantic.BaseModel] | None = None
    prompt: str = ""
    toolkit: Toolkit | None = None

    @property
    def recorded(self) -> Any:
        """The option's value, as a file can hold it."""
        return self.source if self.option == "regex" else json.loads(self.source)

    @property
    def is_json(self) -> bool:
        """Whether its texts have JSON in them."""
        return self.option in ("schema", "tools")

    @property
    def may_be_words(self) -> bool:
        """Whether the model may answer freely, and call no tool."""
        return self.option == "tools" and self.toolkit is not None and self.toolkit.choice == AUTO

    @property
    def choices(self) -> list[str]:
        """The choices, if it is a list of them."""
        return self.recorded if self.option == "choices" else []

    @property
    def drops_repeats(self) -> bool:
        """Whether `finished` may change a text."""
        return self._has_in_a_schema('"uniqueItems": true')

    @property
    def has_excerpts(self) -> bool:
        """Whether its texts depend on the prompt."""
        return self._has_in_a_schema(f'"format": "{excerpts.FORMAT}"')

    def as_options(self) -> Values:
        """Returns the options that give it, as a file can hold them."""
        return {self.option: self.recorded} | ({"tools": self.toolkit.tools} if self.toolkit else {})

    def with_call_format(self, spelling: CallFormat) -> Self:
        """Takes a model's way to write its calls."""
        return self._replace(toolkit=self.toolkit and self.toolkit._replace(format=spelling))

    def expression(self) -> Expression:
        """Returns the texts of a pattern or a schema, and refuses what cannot be enforced."""
        with shallow():
            return _expression(self)

    def check(self) -> None:
        """Refuses a schema that is not valid as one, which is quicker than building its expression."""
        with shallow():
            _document(self.source)

    def finished(self, text: str) -> str:
        """Drops the repeats from arrays whose items must be unique, which no automaton of any use could avoid."""
        if not self.drops_repeats:
            return text
        if self.toolkit:
            content, calls = self.toolkit.format.read(text)
            schemas = self.toolkit.schemas()
            distinct = [
                call._replace(arguments=_without_repeats(call.arguments, json.dumps(schemas[call.name])))
                for call in calls
            ]
            if calls or self.may_be_words:
                return text if distinct == calls else self.toolkit.format.written(Reply(content, distinct))
        return _without_repeats(text, self.source)

    def plain_value(self, text: str) -> object:
        """Returns what a text stands for, as JSON can hold it."""
        if self.toolkit:
            return self.toolkit.format.read(text).message()
        if self.option == "schema":
            return json.loads(text)
        return text.strip() if self.option == "choices" else text

    def value(self, text: str) -> object:
        """Returns what a text stands for: with a pydantic model, an instance."""
        return self.model.model_validate_json(text) if self.model and not self.toolkit else self.plain_value(text)

    def _has_in_a_schema(self, keyword: str) -> bool:
        return self.is_json and keyword in self.source + (self.toolkit.source if self.toolkit else "")


def shape_of(options: Shapes, reads_files: bool) -> Shape | None:
    """Reads the one shape among the options. Only `expression` does the slow work."""
    given = [name for name in ("regex", "schema", "choices") if getattr(options, name) is not None]
    require(len(given) < 2, f"A text has one shape. Give only one of {' and '.join(given)}.")
    with shallow():
        tools = _parsed(options.tools, reads_files, "tools") if isinstance(options.tools, str | Path) else options.tools
        toolkit = toolkit_of(tools, options.tool_choice, options.parallel_tool_calls)
        if toolkit:
            require(given in ([], ["schema"]), f"tools do not go with {''.join(given)}. Leave out one or the other.")
        if options.choices is not None:
            return Shape("choices", json.dumps(_choices(options.choices, reads_files)))
        if options.regex is not None:
            shape = Shape("regex", options.regex)
        elif options.schema is not None:
            shape = _schema(options.schema, reads_files)._replace(toolkit=toolkit)
        elif toolkit:
            shape = Shape("tools", toolkit.source, toolkit=toolkit)
        else:
            return None
    longest = LONGEST_SOURCES[shape.option]
    require(
        len(shape.source) <= longest,
        f"The {shape.option} is over the limit of {longest:,} characters. Use a part of it.",
    )
    return shape


@contextlib.contextmanager
def shallow() -> Iterator[None]:
    """Turns running out of stack into a refusal."""
    try:
        yield
    except RecursionError:
        raise JaxctrlError("The shape is nested too deeply, or refers only to itself. Flatten it.") from None


@functools.lru_cache(maxsize=32)
def _expression(shape: Shape) -> Expression:
    if shape.option == "regex":
        return patterns.matching(shape.source)
    if shape.toolkit:
        calls = calls_expression(shape.toolkit, shape.prompt)
        may_be_a_value = shape.option == "schema" and shape.toolkit.choice == AUTO
        return either(calls, _expression(shape._replace(toolkit=None))) if may_be_a_value else calls
    from jaxctrl.constraints.shapes import pydantic_models, schemas  # jsonschema is slow to import.

    schema = pydantic_models.enforced_schema(shape.model) if shape.model else shape.recorded
    return schemas.valid_under(schema, shape.prompt)


@functools.lru_cache(maxsize=32)
def _document(source: str) -> "Document":
    from jaxctrl.constraints.shapes.documents import Document

    return Document(json.loads(source))


def _schema(given: object, reads_files: bool) -> Shape:
    if isinstance(given, str | Path):
        given = _parsed(given, reads_files)
    try:
        if isinstance(given, type) and issubclass(given, pydantic.BaseModel):
            return Shape("schema", json.dumps(given.model_json_schema(), allow_nan=False), given)
        if isinstance(given, Mapping):
            return Shape("schema", json.dumps(dict(unwrapped(given)), allow_nan=False))
    except JaxctrlError:
        raise
    except (TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise JaxctrlError(f"The schema cannot be written as JSON: {error}. Correct it.") from None
    raise JaxctrlError("A schema must be a JSON object, a file of one, or a pydantic model.")


def _parsed(given: str | Path, reads_files: bool, option: str = "schema") -> object:
    is_file = isinstance(given, Path) or not given.lstrip().startswith(("{", "["))
    require(reads_files or not is_file, f"A request's own {option} cannot name a file. Give the JSON itself.")
    try:
        return json.loads(read_text(Path(given)) if is_file else str(given), parse_float=_finite)
    except ValueError as error:
        subject = given if is_file else f"The text of the {option}"
        raise JaxctrlError(f"{subject} is not valid JSON: {error}. Correct it.") from None


def _without_repeats(text: str, schema: str) -> str:
    value = json.loads(text)
    return json.dumps(value, ensure_ascii=False) if _document(schema).drop_repeats(value) else text


def _finite(number: str) -> float:
    require(math.isfinite(value := float(number)), f"The schema's number {number} is too large. Leave it out.")
    return value


def _choices(given: object, reads_files: bool) -> list[str]:
    """Reads a file or a text as other lists are read. The items of a list stay whole."""
    if isinstance(given, str | Path):
        items = entries_or_file(str(given)) if reads_files else split_entries(str(given))
    else:
        items = listed(given)
    require(all(isinstance(item, str) for item in items), f"choices takes text or a list of texts, not {given!r:.60}.")
    choices = list(dict.fromkeys(item.strip() for item in items))
    require(
        2 <= len(choices) <= MOST_CHOICES and all(0 < len(each) <= _LONGEST_CHOICE for each in choices),
        f'Give 2 to {MOST_CHOICES:,} different choices of 1 to {_LONGEST_CHOICE} characters, like "yes, no".',
    )
    return choices
