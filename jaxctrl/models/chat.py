"""Messages as the token ids of a model's chat template."""

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require

Messages = Sequence[Mapping[str, str]]

_STAND_IN = "\U0010fffd"
"""A private character, which holds the place of a typed marker while the template is filled in."""


def checked_messages(given: Any) -> list[dict[str, str]]:
    """Returns messages with their roles in lower case, and refuses what is no list of them."""
    messages = list(given) if isinstance(given, Sequence) else []
    require(
        messages
        and all(
            isinstance(each, Mapping) and all(isinstance(each.get(key), str) for key in ("role", "content"))
            for each in messages
        ),
        'A chat needs messages with a role and a content, like [{"role": "user", "content": "Hello"}].',
    )
    return [{**each, "role": each["role"].strip().lower()} for each in messages]


class ChatTemplate(NamedTuple):
    """That of a transformers tokenizer. `name` is the model's, and `tokenize` gives ids with no start token."""

    tokenizer: Any
    name: str
    tokenize: Callable[..., list[int]]

    @property
    def prints_date(self) -> bool:
        """Whether the template writes today's date."""
        return "strftime_now" in str(self.tokenizer.chat_template)

    def ends_turn_with(self, tokens: Sequence[int]) -> bool:
        """Tells whether a finished reply has one of these. A base model may never have learnt to end one."""
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _STAND_IN}]
        try:
            closing = self.tokenizer.apply_chat_template(turns, tokenize=False).rpartition(_STAND_IN)[2]
        except Exception:  # A template may raise anything.
            return False
        return bool(set(tokens) & set(self.tokenize(closing)))

    def encode(self, messages: Messages, date: str | None = None, thinking: bool = False) -> list[int]:
        """Returns the ids up to where the assistant's reply begins. A last message of its own is left open."""
        require(
            self.tokenizer.chat_template, f"{self.name} has no chat template. Give it plain prompts, without --chat."
        )
        variables: dict[str, object] = {"enable_thinking": thinking}
        variables |= {"strftime_now": datetime.date.fromisoformat(date).strftime} if date else {}
        names = [str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        markers = re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})")
        if not any(markers.search(message["content"]) for message in messages):
            return self.tokenize(self._rendered(messages, variables))

        def hidden(message: Mapping[str, str]) -> dict[str, str]:
            return {**message, "content": markers.sub(lambda match: _STAND_IN.join(match[0]), message["content"])}

        ids = []
        for index, piece in enumerate(markers.split(self._rendered(list(map(hidden, messages)), variables))):
            ids += self.tokenize(piece.replace(_STAND_IN, ""), split_special_tokens=index % 2 == 0)
        return ids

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
