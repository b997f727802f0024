"""The tools that a reply may call, as users give them."""

import functools
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from jaxctrl.errors import JaxctrlError, explained, require
from jaxctrl.io.sources import listed
from jaxctrl.models import plain_tools
from jaxctrl.models.tool_calls import CallFormat
from jaxctrl.settings import Values

AUTO = "auto"
REQUIRED = "required"
NONE = "none"
MOST_TOOLS = 128

_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_EXAMPLE = '{"type": "function", "function": {"name": "get_time", "parameters": {"type": "object"}}}'


class Toolkit(NamedTuple):
    """Tools, and the rules for calling them.

    Attributes:
        source: The tools in OpenAI's form, as JSON.
        choice: `auto`, `required`, or the name of the one to call.
        is_parallel: A reply may have several calls.
        format: How the model spells its calls.
    """

    source: str
    choice: str
    is_parallel: bool
    format: CallFormat = plain_tools.FORMAT

    @property
    def tools(self) -> list[Values]:
        """All that were given."""
        return json.loads(self.source)

    @property
    def offered(self) -> list[Values]:
        """Those that the model is shown, and may call."""
        is_named = self.choice not in (AUTO, REQUIRED)
        return [tool for tool in self.tools if not is_named or tool["function"]["name"] == self.choice]

    @property
    def takes_several(self) -> bool:
        """Whether one call may follow another."""
        return self.is_parallel and self.choice in (AUTO, REQUIRED) and self.format.between is not None

    def schemas(self) -> dict[str, Values]:
        """Returns the schema of each offered tool's arguments."""
        return {tool["function"]["name"]: _schema_of(tool["function"]) for tool in self.offered}


def toolkit_of(given: object, choice: str, is_parallel: bool) -> Toolkit | None:
    """Checks parsed tools. Returns None where the reply is to call none."""
    tools = [_checked(tool) for tool in listed(given or [])]
    names = [tool["function"]["name"] for tool in tools]
    require(len(tools) <= MOST_TOOLS, f"There are {len(tools)} tools. Give at most {MOST_TOOLS}.")
    for name in names:
        require(names.count(name) == 1, f"Two tools are called {name}. Rename one.")
    require(tools or choice in (AUTO, NONE), f"tool_choice is {choice!r:.80}, and there are no tools. Give some.")
    require(
        choice in (AUTO, REQUIRED, NONE, *names),
        f"tool_choice is {choice!r:.80}. Give auto, required, none or a tool's name: {', '.join(names):.400}.",
    )
    if not tools or choice == NONE:
        return None
    try:
        toolkit = Toolkit(json.dumps(tools, allow_nan=False), choice, is_parallel)
    except (TypeError, ValueError) as error:
        raise JaxctrlError(f"The tools cannot be written as JSON: {error}. Correct them.") from None
    _check_schemas(toolkit)
    return toolkit


@functools.lru_cache(maxsize=32)
def _check_schemas(toolkit: Toolkit) -> None:
    """The prompt describes them, and is made before their automaton."""
    from jaxctrl.constraints.shapes.documents import Document  # jsonschema is slow to import.

    for name, schema in toolkit.schemas().items():
        with explained(f"The tool {name}"):
            Document(schema)


def _checked(tool: object) -> Values:
    """Takes OpenAI's form of a tool, or its function alone."""
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise JaxctrlError(f"Each tool must be a function with a name, like {_EXAMPLE}.")
    name = function["name"]
    require(_NAME.fullmatch(name), f"A tool is called {name!r:.80}. Use up to 128 of A-Z, a-z, 0-9 and _.:-")
    parameters: object = next(
        (function[key] for key in ("parameters", "input_schema", "inputSchema") if function.get(key)), {}
    )
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise JaxctrlError(f'The parameters of {name} must be a JSON Schema with "type": "object".')
    about = {"name": name, "description": str(function.get("description") or ""), "parameters": dict(parameters)}
    return {"type": "function", "function": about}


def _schema_of(function: Values) -> Values:
    """A tool that describes no arguments takes none, where such a schema alone would allow any."""
    schema = function["parameters"] | {"type": "object"}
    describes_none = not any(schema[key] for key in schema.keys() - {"type", "title", "description", "$schema"})
    return {"const": {}} if describes_none else schema
