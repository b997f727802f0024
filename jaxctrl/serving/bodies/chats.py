"""The body of `/v1/chat/completions`."""

from typing import Literal

from pydantic import Field

from jaxctrl.serving.ask import Ask
from jaxctrl.serving.bodies.common import Alternatives, Format, Length, OpenPart, Part, Writing
from jaxctrl.serving.limits import allow
from jaxctrl.settings import Values

ToolChoice = Literal["auto", "required", "none"]


class Text(OpenPart):
    """A part of a message."""

    type: Literal["text", "input_text", "output_text"]
    text: str


def joined(content: str | list[Text]) -> str:
    """Returns a message's parts as one text."""
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


class Called(OpenPart):
    """A function that the assistant called."""

    name: str
    arguments: str = ""


class _Call(OpenPart):
    id: str = ""
    function: Called


class Message(OpenPart):
    """A turn of a chat."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Text] = ""
    tool_calls: list[_Call] = Field(default_factory=list)
    tool_call_id: str = ""
    audio: None = None
    function_call: None = None

    def plain(self) -> Values:
        """Returns it as the library takes it."""
        message = self.model_dump(include={"tool_calls", "tool_call_id"})
        own = {name: value for name, value in message.items() if value}
        return {"role": "system" if self.role == "developer" else self.role, "content": joined(self.content), **own}


class Function(OpenPart):
    """A function that may be called. Its arguments are valid whether or not it is `strict`."""

    name: str
    description: str = ""
    parameters: Values = Field(default_factory=dict)

    def plain(self) -> Values:
        """Returns it as the library takes it."""
        return {"type": "function", "function": self.model_dump(include=set(Function.model_fields))}


class _Tool(OpenPart):
    type: Literal["function"]
    function: Function


class _Allowed(Part):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _AllowedTools(Part):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


def tool_options(functions: list[Function], choice: str, is_parallel: bool) -> Values:
    """Returns the library's options for tools."""
    allow(
        functions or choice in ("auto", "none"), "tool_choice asks for a call, and there are no tools.", "tool_choice"
    )
    if not functions or choice == "none":
        return {}
    return {"tools": [each.plain() for each in functions], "tool_choice": choice, "parallel_tool_calls": is_parallel}


def only_named(functions: list[Function], names: list[str]) -> list[Function]:
    """Returns the tools that a `tool_choice` allows."""
    unknown = set(names) - {function.name for function in functions}
    allow(not unknown, f"tool_choice names {min(unknown, default='')!r:.80}, which is no tool.", "tool_choice")
    return [function for function in functions if function.name in names]


class Chat(Writing):
    """The body of `/v1/chat/completions`."""

    messages: list[Message]
    max_tokens: Length | None = None
    max_completion_tokens: Length | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    response_format: Format = Format(type="text")
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: ToolChoice | _Tool | _AllowedTools = "auto"
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = Field(default_factory=list)
    reasoning_effort: Literal["none"] = "none"
    verbosity: Literal["medium"] = "medium"

    def ask(self) -> Ask:
        allow(self.logprobs or not self.top_logprobs, "top_logprobs needs logprobs to be true.", "top_logprobs")
        ask = self.asked(
            "chat",
            [[message.plain() for message in self.messages]],
            length=self.max_completion_tokens or self.max_tokens,
            schema=self.response_format.wanted_schema,
            **self._tool_options(),
        )
        return ask._replace(alternatives=self.top_logprobs if self.logprobs else None)

    def _tool_options(self) -> Values:
        functions = [tool.function for tool in self.tools]
        choice = self.tool_choice
        if isinstance(choice, _Tool):
            return tool_options(only_named(functions, [choice.function.name]), "required", is_parallel=False)
        if isinstance(choice, _AllowedTools):
            functions = only_named(functions, [tool.function.name for tool in choice.allowed_tools.tools])
            return tool_options(functions, choice.allowed_tools.mode, self.parallel_tool_calls)
        return tool_options(functions, choice, self.parallel_tool_calls)
