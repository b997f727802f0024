"""Tools in plain messages, for a chat template that has no place for them."""

import json
from collections.abc import Iterator, Sequence

from jaxctrl.models.tool_calls import Call, CallFormat, Reply, calls_of
from jaxctrl.settings import Values

FORMAT = CallFormat(
    opening='CALL {"name": "', before_arguments='", "arguments": ', between='}\nCALL {"name": "', closing="}"
)

EXAMPLE = FORMAT.written(Reply("", [Call("get_time", '{"city": "Oslo"}')]))


def without_tool_roles(messages: Sequence[Values], tools: Sequence[Values]) -> list[Values]:
    """Describes the tools in the system message, writes calls as replies, and has the user pass on the results."""
    turns = list(_plain_turns(messages))
    if not tools:
        return turns
    if turns[0]["role"] != "system":
        return [{"role": "system", "content": _described(tools)}, *turns]
    return [{**turns[0], "content": f"{turns[0]['content']}\n\n{_described(tools)}"}, *turns[1:]]


def _described(tools: Sequence[Values]) -> str:
    listed = "\n\n".join(_outline(tool["function"]) for tool in tools)
    return (
        f"You can call these functions:\n\n{listed}\n\n"
        f"If a function fits the request, reply only with a call like this:\n{EXAMPLE}\n"
        "If none fits, reply in words."
    )


def _outline(function: Values) -> str:
    """Gives each argument a line. Shown a schema, a small model writes the schema back."""
    schema = function["parameters"]
    lines = [f"{function['name']}: {function['description']}"]
    for name, argument in (schema.get("properties") or {}).items():
        lines.append(_argument_line(name, argument, is_required=name in schema.get("required", ())))
    if further := _without(schema, "type", "properties", "required", "additionalProperties", "description"):
        lines.append(f"The rest of its schema: {json.dumps(further, ensure_ascii=False)}")
    return "\n".join(lines)


def _argument_line(name: str, schema: Values | bool, is_required: bool) -> str:
    schema = schema if isinstance(schema, dict) else {}
    kind = schema.get("type", "any")
    traits = [" or ".join(kind) if isinstance(kind, list) else kind, *([] if is_required else ["optional"])]
    parts = [f"- {name} ({', '.join(traits)}):", schema.get("description")]
    if "enum" in schema:
        parts.append(f"One of {json.dumps(schema['enum'], ensure_ascii=False)}.")
    if further := _without(schema, "type", "description", "enum"):
        parts.append(json.dumps(further, ensure_ascii=False))
    return " ".join(filter(None, parts))


def _without(schema: Values, *keywords: str) -> Values:
    """Titles only repeat the names."""
    return {key: value for key, value in schema.items() if key not in (*keywords, "title", "$schema")}


def _plain_turns(messages: Sequence[Values]) -> Iterator[Values]:
    results: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            results.append(f"Result: {message['content']}")
            continue
        if results:
            yield _passed_on(results)
            results = []
        # Words before a call are left out. A small model begins its answer with them, and then calls again.
        calls = list(calls_of(message))
        text = FORMAT.written(Reply("" if calls else message["content"], calls))
        yield {key: value for key, value in message.items() if key != "tool_calls"} | {"content": text}
    if results:
        yield _passed_on(results)


def _passed_on(results: list[str]) -> Values:
    """Unless it is asked for words, a small model makes the same call again, and an agent never ends."""
    return {"role": "user", "content": "\n".join([*results, "Now answer my question in words, using this result."])}
