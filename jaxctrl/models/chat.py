"""Messages as the token ids of a model's chat template."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxctrl.errors import JaxctrlError, require

if TYPE_CHECKING:
    from jaxctrl.models.pretrained import Pretrained

Messages = Sequence[Mapping[str, str]]

_STAND_IN = "\U0010fffd"
"""A private character, which holds the place of a typed marker while the template is filled in."""


def checked_messages(given: Any, where: str) -> list[dict[str, str]]:
    messages = list(given) if isinstance(given, Sequence) else []
    require(
        messages
        and all(
            isinstance(each, Mapping) and all(isinstance(each.get(key), str) for key in ("role", "content"))
            for each in messages
        ),
        f'{where} needs messages with a role and a content, like [{{"role": "user", "content": "Hello"}}].',
    )
    return [{**each, "role": each["role"].strip().lower()} for each in messages]


def prints_date(pretrained: "Pretrained") -> bool:
    return "strftime_now" in str(pretrained.tokenizer.chat_template)


def encode_chat(
    pretrained: "Pretrained", messages: Messages, date: str | None = None, obey_markers: bool = False
) -> list[int]:
    """A last message of the assistant is left open. Otherwise the ids end where the assistant's reply begins."""
    tokenizer = pretrained.tokenizer
    require(tokenizer.chat_template, f"{pretrained.name} has no chat template. Give it plain prompts, without --chat.")
    names = [str(token) for token in tokenizer.added_tokens_decoder.values() if token.special]
    markers = re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})")
    if obey_markers or not any(markers.search(message["content"]) for message in messages):
        return pretrained.tokenize(_rendered(pretrained, messages, date))

    def hidden(message: Mapping[str, str]) -> dict[str, str]:
        return {**message, "content": markers.sub(lambda match: _STAND_IN.join(match[0]), message["content"])}

    ids = []
    for index, piece in enumerate(markers.split(_rendered(pretrained, list(map(hidden, messages)), date))):
        ids += pretrained.tokenize(piece.replace(_STAND_IN, ""), split_special_tokens=index % 2 == 0)
    return ids


def _rendered(pretrained: "Pretrained", messages: Messages, date: str | None) -> str:
    goes_on = messages[-1]["role"] == "assistant"
    today = {"strftime_now": datetime.date.fromisoformat(date).strftime} if date else {}
    try:
        return pretrained.tokenizer.apply_chat_template(
            list(messages), add_generation_prompt=not goes_on, continue_final_message=goes_on, tokenize=False, **today
        )
    except Exception as error:  # A template may raise anything.
        raise JaxctrlError(f"The chat template of {pretrained.name} refused these messages ({error}).") from None
