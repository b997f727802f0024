"""Prompts, from what the user gives to what the model reads."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jaxctrl.errors import require
from jaxctrl.generation.options import Settings
from jaxctrl.generation.samples import RESERVED_FIELDS, TOKEN_FIELDS
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import listed

logger = logging.getLogger(__name__)

PromptsLike = str | Sequence[str | Mapping[str, Any]]


class Prompt(NamedTuple):
    """`fields` are copied into its samples, each of which has up to `length` new tokens."""

    text: str
    fields: dict[str, Any]
    token_ids: list[int]
    length: int


def encode_prompts(given: PromptsLike, pretrained: Pretrained, settings: Settings, looked_ahead: int) -> list[Prompt]:
    """Refuses a prompt whose text, and the positions that are `looked_ahead` past it, would not fit the context."""
    records = [dict(item) if isinstance(item, Mapping) else {"prompt": item} for item in listed(given)]
    texts: list[Any] = [record.pop("prompt", None) for record in records]
    require(texts and all(isinstance(text, str) for text in texts), "Give one or more prompts, each a string.")
    renamed = _renamed(records, {*RESERVED_FIELDS, *(TOKEN_FIELDS if settings["log_probs"] else ())})
    prompts, context = [], pretrained.model.context
    for number, (text, record) in enumerate(zip(texts, records, strict=True), start=1):
        token_ids = pretrained.encode(text, settings["chat"])
        which, used = f"Prompt {number}" if len(texts) > 1 else "The prompt", len(token_ids)
        length, room = settings["length"] - used * settings["length_includes_prompt"], context - used - looked_ahead
        require(used, f"{which} is empty, and {pretrained.name} has no start token. Give it a word.")
        require(length > 0, f"{which} already has {used} of the {settings['length']} tokens. Raise the length.")
        require(
            length <= room,
            f"{which} has {used} tokens with the start token, so {length} more do not fit the context of {context}. "
            f"Shorten the prompt{f', or ask for a length of at most {room}' if room > 0 else ''}.",
        )
        prompts.append(Prompt(text, {renamed.get(name, name): record[name] for name in record}, token_ids, length))
    return prompts


def _renamed(records: Sequence[Mapping[str, Any]], reserved: Collection[str]) -> dict[str, str]:
    """New names for the fields that a sample has too."""
    names, renamed = {name for record in records for name in record}, {}
    for name in sorted(names.intersection(reserved)):
        renamed[name] = f"input_{name}"
        while renamed[name] in names:
            renamed[name] = f"input_{renamed[name]}"
        logger.warning("Samples have a field %s of their own, so the prompts' becomes %s.", name, renamed[name])
    return renamed
