"""Tools in plain messages, for a chat template that has no place for them."""

import json
from collections.abc import Iterator, Sequence

from jaxctrl.models.tool_calls import Call, CallFormat, Reply, calls_of
from jaxctrl.settings import Values

FORMAT = CallFormat(
    opening='CALL [{"name": "', before_arguments='", "arguments": ', between='}, {"name": "', closing="}]"
)

_EXAMPLE = FORMAT.written(Reply("", [Call("get_time", '{"city": "Oslo"}')]))


def without_tool_roles(messages: Sequence[Values], tools: Sequence[Values]) -> list[Values]:
    """Describes the tools in the system message, writes calls as replies, and has the user pass on the results."""
    turns = list(_plain_turns(messages))
    if not tools:
        return turns
    if turns[0]["role"] != "system":
        return [{"role": "system", "content": _described(tools)}, *turns]
    return [{**turns[0], "content": f"{turns[0]['content']}\n\n{_described(tools)}"}, *turns[1:]]


def _described(tools: Sequence[Values]) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    return (
        f"You can call these functions:\n{listed}\n\n"
        f"If a function fits the request, reply only with a call like this:\n{_EXAMPLE}\n"
        "If none fits, reply in words."
    )


def _plain_turns(messages: Sequence[Values]) -> Iterator[Values]:
    results: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            results.append(f"The function returned: {message['content']}")
            continue
        if results:
            yield _passed_on(results)
            results = []
        text = FORMAT.written(Reply(message["content"], list(calls_of(message))))
        yield {key: value for key, value in message.items() if key != "tool_calls"} | {"content": text}
    if results:
        yield _passed_on(results)


def _passed_on(results: list[str]) -> Values:
    return {"role": "user", "content": "\n".join([*results, "Use this to answer me."])}
