"""The body of `/v1/responses`. It is a chat in other words, since nothing is stored between requests."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field

from jaxctrl.serving.ask import Ask
from jaxctrl.serving.bodies.chats import Called, Function, Message, Text, ToolChoice, joined, only_named, tool_options
from jaxctrl.serving.bodies.common import Length, OpenPart, Part, Writing
from jaxctrl.serving.limits import allow
from jaxctrl.settings import Values

_REPEATED = {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "tool_choice", "tools"}


class _FunctionCall(Called):
    call_id: str


class _FunctionOutput(OpenPart):
    call_id: str
    output: str | list[Text] = ""


def _type_of(item: object) -> object:
    return item.get("type", "message") if isinstance(item, dict) else None


_Item = Annotated[
    Annotated[Message, pydantic.Tag("message")]
    | Annotated[_FunctionCall, pydantic.Tag("function_call")]
    | Annotated[_FunctionOutput, pydantic.Tag("function_call_output")],
    pydantic.Discriminator(
        _type_of,
        custom_error_type="item",
        custom_error_message="An item must be a message, a function_call or a function_call_output",
    ),
]


class _Tool(Function):
    type: Literal["function"]


class _AllowedTools(Part):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _Format(Part):
    type: Literal["text", "json_object", "json_schema"]
    body: Values | None = Field(None, alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = True

    @property
    def wanted_schema(self) -> Values | None:
        allow(self.body is not None or self.type != "json_schema", "text.format needs a schema.", "text")
        return {"text": None, "json_object": {"type": "object"}, "json_schema": self.body}[self.type]


class _TextOptions(Part):
    format: _Format = _Format.model_validate({"type": "text"})
    verbosity: Literal["medium"] = "medium"


class _Reasoning(Part):
    effort: Literal["none"] = "none"


class Responding(Writing):
    """The body of `/v1/responses`."""

    input: str | list[_Item]
    instructions: str | None = None
    max_output_tokens: Length | None = None
    text: _TextOptions = _TextOptions()
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: ToolChoice | _Tool | _AllowedTools = "auto"
    parallel_tool_calls: bool = True
    previous_response_id: object = None
    conversation: object = None

    # These ask for nothing. There is no reasoning to include.
    include: list[Literal["reasoning.encrypted_content"]] = Field(default_factory=list)
    reasoning: _Reasoning = _Reasoning()
    truncation: Literal["disabled"] = "disabled"
    background: Literal[False] = False
    top_logprobs: Literal[0] = 0

    def ask(self) -> Ask:
        for name in ("previous_response_id", "conversation"):
            allow(
                not getattr(self, name),
                f"This server stores nothing, so it takes no {name}. Send the whole input.",
                name,
            )
        ask = self.asked(
            "chat",
            [self._messages()],
            length=self.max_output_tokens,
            schema=self.text.format.wanted_schema,
            **self._tool_options(),
        )
        allow(ask.options.get("samples", 1) == 1, "A response has one sample. For more, use /v1/chat/completions.", "n")
        return ask._replace(repeated=self.model_dump(include=_REPEATED))

    def _messages(self) -> list[Values]:
        messages: list[Values] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, {"role": "user", "content": self.input}]
        for item in self.input:
            if isinstance(item, Message):
                messages.append(item.plain())
            elif isinstance(item, _FunctionOutput):
                messages.append({"role": "tool", "content": joined(item.output), "tool_call_id": item.call_id})
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}}
                messages[-1].setdefault("tool_calls", []).append(call)
        return messages

    def _tool_options(self) -> Values:
        functions: list[Function] = list(self.tools)
        choice = self.tool_choice
        if isinstance(choice, _Tool):
            return tool_options(only_named(functions, [choice.name]), "required", is_parallel=False)
        if isinstance(choice, _AllowedTools):
            functions = only_named(functions, [tool.name for tool in choice.tools])
            return tool_options(functions, choice.mode, self.parallel_tool_calls)
        return tool_options(functions, choice, self.parallel_tool_calls)
