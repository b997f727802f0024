"""Prompts, from what the user gives to what the model reads."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

from jaxctrl.constraints.characters import is_in_word
from jaxctrl.constraints.rules import Rules, texts
from jaxctrl.errors import require
from jaxctrl.generation.options import Settings
from jaxctrl.generation.samples import RESERVED_FIELDS, TOKEN_FIELDS
from jaxctrl.generation.trained import code_text, has_experts
from jaxctrl.models import chat
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import listed
from jaxctrl.targets.pair import Pair, instructed, preceded

logger = logging.getLogger(__name__)

PromptsLike = str | Sequence[str | Mapping[str, Any] | chat.Messages]
"""One or several. Each is a string, a list of messages, or a record with either as its `prompt` or `messages`."""


class Prompt(NamedTuple):
    """`fields` are copied into its samples, each of which has up to `length` new tokens.

    It `is_open` if its samples go on with its text, and do not answer it.
    A last space is `taken_back` from the `token_ids`, since a model writes it as part of the next word.
    `content` is the text or the messages as given.
    `contrasted` has its ids with `like`, and with `unlike`, where the job reads those too.
    """

    text: str
    fields: dict[str, Any]
    token_ids: list[int]
    length: int
    is_chat: bool
    is_open: bool
    taken_back: int | None
    rules: Rules = Rules()
    has_own_rules: bool = False
    content: Any = None
    contrasted: tuple[list[int] | None, ...] = (None, None)

    @property
    def positions(self) -> int:
        return max(len(ids or ()) for ids in (self.token_ids, *self.contrasted))


def listed_prompts(given: PromptsLike) -> list[Any]:
    """A list of messages is one prompt."""
    items = listed(given)
    is_chat = items and all(isinstance(item, Mapping) and "role" in item and "prompt" not in item for item in items)
    return [items] if is_chat else items


def are_all_chats(given: PromptsLike) -> bool:
    contents = (
        item.get("prompt", item.get("messages")) if isinstance(item, Mapping) else item
        for item in listed_prompts(given)
    )
    return all(isinstance(content, list | tuple) for content in contents)


def have_rules(given: PromptsLike) -> bool:
    return any(isinstance(item, Mapping) and item.keys() & {"require", "ban"} for item in listed_prompts(given))


def encode_prompts(
    given: PromptsLike, pretrained: Pretrained, settings: Settings, looked_ahead: int, rules: Rules
) -> list[Prompt]:
    """Refuses a prompt whose text, and the positions that are `looked_ahead` past it, would not fit the context."""
    records = [dict(item) if isinstance(item, Mapping) else {"prompt": item} for item in listed_prompts(given)]
    require(records, "Give one or more prompts, each a string.")
    contents = [record.pop("prompt") if "prompt" in record else record.pop("messages", None) for record in records]
    renamed = _renamed(records, {*RESERVED_FIELDS, *(TOKEN_FIELDS if settings["log_probs"] else ())})
    prompts, context = [], pretrained.model.context
    for number, (content, record) in enumerate(zip(contents, records, strict=True), start=1):
        which = f"Prompt {number}" if len(records) > 1 else "The prompt"
        fields = {renamed.get(name, name): record[name] for name in record}
        prompt = _encoded(content, fields, pretrained, settings, which)
        sides = _contrasted_sides(settings)
        contrasted = (None if side is None else encoded_with(side, prompt, pretrained, settings) for side in sides)
        prompt = prompt._replace(contrasted=tuple(contrasted))
        used = len(prompt.token_ids)
        length = settings["length"] - used * settings["length_includes_prompt"]
        room = context - prompt.positions - looked_ahead
        added = "like or unlike" if Pair.of(settings) else "the code" if settings["code"] else "the start token"
        require(used, f"{which} is empty, and {pretrained.name} has no start token. Give it a word.")
        require(length > 0, f"{which} already has {used} of the {settings['length']} tokens. Raise the length.")
        require(
            length <= room,
            f"{which} has {prompt.positions} tokens with {added}, "
            f"so {length} more do not fit the context of {context}. "
            f"Shorten the prompt{f', or ask for a length of at most {room}' if room > 0 else ''}.",
        )
        own = rules if settings["edition"] == 1 else rules.plus(*_own_rules(fields, which), f"{which}: ")
        placed = own.after(prompt.text)._replace(
            taken_back="" if prompt.taken_back is None else pretrained.decode([prompt.taken_back]),
            inside_a_word=prompt.is_open and any(map(is_in_word, prompt.text[-1:])),
        )
        prompts.append(prompt._replace(length=length, rules=placed, has_own_rules=own is not rules))
    return prompts


def encoded_with(side: str | None, prompt: Prompt, pretrained: Pretrained, settings: Settings) -> list[int]:
    """The prompt's ids with the text of `like` or `unlike`."""
    uncoded = cast(Settings, {**settings, "code": None}) if has_experts(settings) else settings
    return _encoded(prompt.content, {}, pretrained, uncoded, "The prompt", side or "").token_ids


def _contrasted_sides(settings: Settings) -> Sequence[str | None]:
    """An empty side is the prompt itself, which takes no pass of its own unless it is steered or an expert reads it."""
    pair = None if settings["method"] == "vector" else Pair.of(settings)
    if has_experts(settings) and settings["method"] != "plain":
        return [side or "" for side in pair or ("", "")]
    if pair is None or settings["method"] == "plain":
        return None, None
    return [side or (None if settings["method"] == "guided" else "") for side in pair]


def _own_rules(fields: Mapping[str, Any], which: str) -> tuple[list[str], list[str]]:
    """A field of another type is just a field, as it was before prompts had rules."""

    def entries(name: str) -> list[str]:
        given = fields.get(name)
        if given is None or all(isinstance(each, str) for each in listed(given)):
            return texts(name, given)
        logger.warning("%s has a %s that is not text or a list of texts, so it is only copied.", which, name)
        return []

    return entries("require"), entries("ban")


def _encoded(
    content: Any, fields: dict[str, Any], pretrained: Pretrained, settings: Settings, which: str, side: str = ""
) -> Prompt:
    require(isinstance(content, str | list | tuple), f"{which} must be a string or a list of messages.")
    system, is_first_edition = settings["system"], settings["edition"] == 1
    is_chat = settings["chat"]
    require(is_chat or isinstance(content, str), f"{which} has messages, but others are plain. Give --chat for all.")
    require(not is_chat or settings["code"] is None, "A control code precedes plain text. Leave out --chat or --code.")
    if not is_chat:
        coded = code_text(pretrained, settings["code"]) + preceded(side, content)
        text, token_ids, is_open = content, pretrained.encode(coded), True
    else:
        messages = (
            [{"role": "user", "content": content}]
            if isinstance(content, str)
            else chat.checked_messages(content, which)
        )
        fields = fields if isinstance(content, str) else fields | {"messages": messages}
        if system is not None:
            require(messages[0]["role"] != "system", f"{which} has a system message of its own. Leave out --system.")
            messages = [{"role": "system", "content": system}, *messages]
        text, is_open = messages[-1]["content"], messages[-1]["role"] == "assistant"
        token_ids = chat.encode_chat(
            pretrained, instructed(side, messages), settings["date"], obey_markers=is_first_edition
        )
    taken_back = None
    if is_open and text.endswith(" ") and not is_first_edition:
        if len(token_ids) > 1 and not pretrained.decode(token_ids[-1:]).strip(" "):
            *token_ids, taken_back = token_ids
        elif is_chat:  # The template has trimmed it.
            taken_back = next(iter(pretrained.word_tokens("")), None)
    return Prompt(text, fields, token_ids, 0, is_chat, is_open, taken_back, content=content)


def _renamed(records: Sequence[Mapping[str, Any]], reserved: Collection[str]) -> dict[str, str]:
    """New names for the fields that a sample has too."""
    names, renamed = {name for record in records for name in record}, {}
    for name in sorted(names.intersection(reserved)):
        renamed[name] = f"input_{name}"
        while renamed[name] in names:
            renamed[name] = f"input_{renamed[name]}"
        logger.warning("Samples have a field %s of their own, so the prompts' becomes %s.", name, renamed[name])
    return renamed
