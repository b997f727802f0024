"""How a model spells its calls of tools, and how to read them back from a reply."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from jaxctrl.settings import Values

_JSON = json.JSONDecoder()


class Call(NamedTuple):
    """A tool's name, and its arguments as the text of a JSON object."""

    name: str
    arguments: str


class Reply(NamedTuple):
    """What the model says, and the calls that follow it."""

    content: str
    calls: list[Call]

    def message(self) -> Values:
        """Returns the assistant's message, in the form that transformers' chat templates take."""
        functions = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in self.calls]
        calls = [{"type": "function", "function": function} for function in functions]
        return {"role": "assistant", "content": self.content, "tool_calls": calls}


class CallFormat(NamedTuple):
    """The fixed text around calls.

    Attributes:
        opening: From the start of the calls to the first name.
        before_arguments: From a name to its arguments.
        between: From one call's arguments to the next one's name. None if a reply has only one call.
        closing: After the last arguments.
    """

    opening: str
    before_arguments: str
    between: str | None
    closing: str

    @property
    def may_follow_text(self) -> bool:
        """Whether calls have a marker. Bare JSON is a call only at the start of a reply."""
        return not self.opening.startswith(("{", "["))

    @property
    def trigger(self) -> str:
        """Once a reply has this text, it is calling."""
        marker = self.opening.partition("{")[0].rstrip("[ \n")
        return marker if self.may_follow_text else self.opening

    @property
    def gap(self) -> str:
        """The whitespace that parts two calls, where each is closed before the next opens."""
        inner = (self.between or "").removeprefix(self.closing).removesuffix(self.opening)
        return inner if inner.isspace() else ""

    def written(self, reply: Reply) -> str:
        """Returns a reply as the model would write it."""
        if not reply.calls:
            return reply.content
        calls = (call.name + self.before_arguments + call.arguments for call in reply.calls)
        said = f"{reply.content}\n" if reply.content else ""
        return said + self.opening + (self.between or "").join(calls) + self.closing

    def read(self, text: str, is_whole: bool = True) -> Reply:
        """Parts a reply. Of one that is still being written, it returns what no later text can change."""
        start = text.find(self.trigger)
        if start < 0 or not (self.may_follow_text or text[:start].strip() == ""):
            return Reply(text if is_whole else self._before_any_trigger(text), [])
        return Reply(text[:start].rstrip(), self._calls(text[start + len(self.opening) :]))

    def _before_any_trigger(self, text: str) -> str:
        begun = (size for size in range(1, len(self.trigger)) if text.endswith(self.trigger[:size]))
        return text[: len(text) - max(begun, default=0)].rstrip()

    def _calls(self, text: str) -> list[Call]:
        calls = []
        while self.before_arguments in text:
            name, _, text = text.partition(self.before_arguments)
            try:
                _, end = _JSON.raw_decode(text)
            except ValueError:  # The arguments are still being written.
                end = len(text)
            calls.append(Call(name, text[:end]))
            text = text[end + len(self.between or "") :]
        return calls


def calls_of(message: Values) -> Sequence[Call]:
    """Returns the calls of a checked message."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [Call(function["name"], json.dumps(function["arguments"], ensure_ascii=False)) for function in functions]
