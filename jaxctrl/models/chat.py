"""Messages as the token ids of a model's chat template."""

import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models import plain_tools
from jaxctrl.models.tool_calls import CallFormat
from jaxctrl.settings import Values

Messages = Sequence[Mapping[str, Any]]

_STAND_IN = "\U0010fffd"
"""A private character, which holds the place of a typed marker while the template is filled in."""

_PROBE_NAME = "probe_function"
_PROBE_ARGUMENTS = {"probe_key": "probe value"}


def checked_messages(given: object) -> list[Values]:
    """Returns messages with their roles in lower case, and refuses what is no list of them."""
    messages = list(given) if isinstance(given, Sequence) else []
    require(
        messages and all(map(_is_message, messages)),
        'A chat needs messages with a role and a content, like [{"role": "user", "content": "Hello"}].',
    )
    require(
        not messages[-1].get("tool_calls"),
        'The last message calls a tool. Add its result, like {"role": "tool", "content": "12:30"}.',
    )
    return list(map(_checked_message, messages))


def _is_message(given: object) -> bool:
    if not (isinstance(given, Mapping) and isinstance(given.get("role"), str)):
        return False
    content = given.get("content")
    return isinstance(content, str) or (content is None and bool(given.get("tool_calls")))


def _checked_message(given: Mapping[str, Any]) -> Values:
    message = {**given, "role": given["role"].strip().lower(), "content": given.get("content") or ""}
    if calls := message.pop("tool_calls", None):
        try:
            message["tool_calls"] = list(map(_with_parsed_arguments, calls))
        except (KeyError, TypeError, ValueError):
            raise JaxctrlError(
                'A message\'s tool_calls must be like [{"function": {"name": "get_time", "arguments": "{}"}}], '
                "with arguments that are valid JSON."
            ) from None
    return message


def _with_parsed_arguments(call: Values) -> Values:
    """OpenAI's protocol has the arguments as text, and templates take them as an object."""
    arguments = call["function"]["arguments"]
    parsed = json.loads(arguments or "{}") if isinstance(arguments, str) else dict(arguments)
    return {**call, "type": "function", "function": {"name": str(call["function"]["name"]), "arguments": parsed}}


class ChatTemplate(NamedTuple):
    """That of a transformers tokenizer. `name` is the model's, and `tokenize` gives ids with no start token."""

    tokenizer: Any
    name: str
    tokenize: Callable[..., list[int]]

    @property
    def prints_date(self) -> bool:
        """Whether the template writes today's date."""
        return "strftime_now" in str(self.tokenizer.chat_template)

    @property
    def call_format(self) -> CallFormat:
        """How the model is to write its calls of tools."""
        return self._own_call_format() or plain_tools.FORMAT

    def ends_turn_with(self, tokens: Sequence[int]) -> bool:
        """Tells whether a finished reply has one of these. A base model may never have learnt to end one."""
        closing = self._probed({"content": _STAND_IN}).rpartition(_STAND_IN)[2]
        return bool(set(tokens) & set(self.tokenize(closing)))

    def encode(
        self, messages: Messages, date: str | None = None, thinking: bool = False, tools: Sequence[Values] = ()
    ) -> list[int]:
        """Returns the ids up to where the assistant's reply begins. A last message of its own is left open."""
        require(
            self.tokenizer.chat_template, f"{self.name} has no chat template. Give it plain prompts, without --chat."
        )
        has_tools = tools or any(message["role"] == "tool" or "tool_calls" in message for message in messages)
        if has_tools and self._own_call_format() is None:
            messages = plain_tools.without_tool_roles(list(map(dict, messages)), tools)
            tools = ()

        markers = self._markers()
        given = json.loads(json.dumps([messages, tools], default=str))
        hidden = _with_texts_changed(given, lambda text: markers.sub(lambda match: _STAND_IN.join(match[0]), text))
        variables: Values = {"enable_thinking": thinking, "tools": hidden[1] or None}
        if date:
            variables["strftime_now"] = datetime.date.fromisoformat(date).strftime
        rendered = self._rendered(hidden[0], variables)
        if hidden == given:
            return self.tokenize(rendered)

        ids = []
        for index, piece in enumerate(markers.split(rendered)):
            ids += self.tokenize(piece.replace(_STAND_IN, ""), split_special_tokens=index % 2 == 0)
        return ids

    def _markers(self) -> re.Pattern[str]:
        """Matches the special tokens. Typed by a user, they are only text."""
        names = [str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})")

    def _own_call_format(self) -> CallFormat | None:
        """Has the template write a call and then two, and reads off the text around them.

        Returns None if it has no place for tools, or writes calls other than as JSON in ordinary tokens.
        """
        tools = [{"type": "function", "function": {"name": _PROBE_NAME, "description": "", "parameters": {}}}]
        before, _, after = self._probed({"content": _STAND_IN}, tools).partition(_STAND_IN)
        call = {"type": "function", "function": {"name": _PROBE_NAME, "arguments": _PROBE_ARGUMENTS}}

        def fixed_texts(calls: int) -> list[str]:
            whole = self._probed({"content": "", "tool_calls": [call] * calls}, tools)
            if not (whole.startswith(before) and whole.endswith(after)):
                return []
            text = whole.removeprefix(before).removesuffix(after).strip()
            return re.split(f"{_PROBE_NAME}|{re.escape(json.dumps(_PROBE_ARGUMENTS))}", text)

        match fixed_texts(1), fixed_texts(2):
            case [opening, before_arguments, closing], [_, _, between, _, _]:
                found = CallFormat(opening, before_arguments, between, closing)
            case [opening, before_arguments, closing], _:
                found = CallFormat(opening, before_arguments, None, closing)
            case _:
                return None
        is_json = found.opening.endswith('"') and found.before_arguments.startswith('"')
        has_markers = self._markers().search("".join(filter(None, found)))
        return found if _PROBE_NAME in before and is_json and not has_markers else None

    def _probed(self, reply: Values, tools: Sequence[Values] | None = None) -> str:
        """Returns a chat that ends with this reply, or no text if the template refuses it."""
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", **reply}]
        try:
            return self.tokenizer.apply_chat_template(turns, tools=tools, tokenize=False)
        except Exception:  # A template may raise anything.
            return ""

    def _rendered(self, messages: Messages, variables: Mapping[str, object]) -> str:
        *earlier, last = messages
        is_open = last["role"] == "assistant"
        # Many templates trim a message. The stand-in keeps the whitespace at the end of an open one.
        turns = [*earlier, {**last, "content": last["content"] + (_STAND_IN if is_open else "")}]
        try:
            text = self.tokenizer.apply_chat_template(
                turns, add_generation_prompt=not is_open, continue_final_message=is_open, tokenize=False, **variables
            )
        except Exception as error:  # A template may raise anything.
            raise JaxctrlError(f"The chat template of {self.name} refused these messages ({error}).") from None
        return text.rpartition(_STAND_IN)[0] if is_open else text


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """Changes every string of a JSON value, keys too."""
    if isinstance(value, dict):
        return {change(key): _with_texts_changed(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
