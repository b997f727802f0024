"""Prompts, from what the user gives to what the model reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from jaxctrl.errors import require
from jaxctrl.io.sources import listed
from jaxctrl.models import chat, spelling
from jaxctrl.models.codes import code_text
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.sections import Prompting
from jaxctrl.targets.description import instructed, preceded

PromptLike = str | Mapping[str, Any] | chat.Messages
"""A string, a list of messages, or a record with either as its `prompt` or `messages`."""

PromptsLike = str | Sequence[PromptLike]

_ANY_LETTER = "a"


class Tokenised(str):
    """A prompt that was given as `token_ids`. The model reads just those, unless text is put before them."""

    token_ids: list[int]

    @classmethod
    def of(cls, token_ids: list[int], pretrained: Pretrained) -> Self:
        largest = pretrained.model.vocab_size - 1
        require(token_ids and 0 <= min(token_ids) <= max(token_ids) <= largest, f"Give token ids from 0 to {largest}.")
        text = cls(pretrained.decode(token_ids))
        text.token_ids = token_ids
        return text


class Healing(NamedTuple):
    """The end of a prompt that is taken off, and the tokens that begin with it, of which the first new one must be."""

    text: str
    tokens: Sequence[int]


class Prompt(NamedTuple):
    """A prompt's text and tokens.

    Attributes:
        content: The text or the messages as given.
        is_open: Its samples go on with its text, and do not answer it.
        healing: What was taken off the `token_ids`, so that the model can choose a longer token ("token healing").
        doubtful: What is taken off if the model, having read the rest, finds that the last token was cut short.
        contrasted: Its ids for the wanted and the unwanted side of a contrast, where those are read.
        unsteered: Its ids with no code and nothing asked, where those are read.
    """

    text: str
    content: Any
    token_ids: list[int]
    is_open: bool
    healing: Healing | None = None
    doubtful: Healing | None = None
    contrasted: tuple[list[int] | None, ...] = (None, None)
    unsteered: list[int] | None = None

    @property
    def positions(self) -> int:
        return max(len(ids or ()) for ids in (self.token_ids, self.unsteered, *self.contrasted))

    @property
    def healed(self) -> str:
        return self.healing.text if self.healing else ""

    def without_last_token(self) -> Self:
        return self._replace(
            token_ids=self.token_ids[:-1],
            healing=self.doubtful,
            doubtful=None,
            contrasted=tuple(ids and ids[:-1] for ids in self.contrasted),
            unsteered=self.unsteered and (self.unsteered[:-1] or self.unsteered),
        )

    def with_contrast(self, sides: Sequence[list[int] | None]) -> Self:
        ends_alike = all(ids is None or (len(ids) > 1 and ids[-1:] == self.token_ids[-1:]) for ids in sides)
        return self._replace(contrasted=tuple(sides), doubtful=self.doubtful if ends_alike else None)


def listed_prompts(given: Any) -> list[Any]:
    """A list of messages is one prompt."""
    items = listed(given)
    is_chat = items and all(isinstance(item, Mapping) and "role" in item and "prompt" not in item for item in items)
    return [items] if is_chat else items


def encode_prompt(content: Any, pretrained: Pretrained, settings: Prompting, side: str = "") -> Prompt:
    """`side` is a description that the model reads too."""
    if settings["chat"]:
        messages = (
            [{"role": "user", "content": content}] if isinstance(content, str) else chat.checked_messages(content)
        )
        content = content if isinstance(content, str) else messages
        if settings["system"] is not None:
            require(messages[0]["role"] != "system", "The chat has a system message of its own. Leave out --system.")
            messages = [{"role": "system", "content": settings["system"]}, *messages]
        text = messages[-1]["content"]
        is_open = messages[-1]["role"] == "assistant"

        def encode(more: str) -> list[int]:
            turns = _asked([*messages[:-1], {**messages[-1], "content": text + more}], settings["ask"])
            return pretrained.chat_template.encode(instructed(side, turns), settings["date"], settings["thinking"])
    else:
        text = content
        is_open = True

        def encode(more: str) -> list[int]:
            whole = (
                code_text(pretrained, settings["code"]) + preceded(side, preceded(settings["ask"] or "", text)) + more
            )
            if isinstance(content, Tokenised) and whole == content:
                return content.token_ids
            has_start = settings["start_token"] or settings["code"] or not whole  # A code is learnt after that token.
            return pretrained.encode(whole) if has_start else pretrained.tokenize(whole)

    prompt = Prompt(text, content, encode(""), is_open)
    may_heal = is_open and text and settings["token_healing"] and not isinstance(content, Tokenised)
    return _healed(prompt, encode, pretrained) if may_heal else prompt


def _asked(messages: chat.Messages, request: str | None) -> chat.Messages:
    """The chat with the request at the end of the user's last message."""
    if not request:
        return messages
    places = [place for place, message in enumerate(messages) if message["role"] == "user"]
    require(places, "The chat has no message of the user to add --ask to. Add one, or use --system.")
    last = messages[places[-1]]
    return [*messages[: places[-1]], {**last, "content": f"{last['content']} {request}"}, *messages[places[-1] + 1 :]]


def _healed(prompt: Prompt, encode: Callable[[str], list[int]], pretrained: Pretrained) -> Prompt:
    """Whitespace at the end is tokenised as it would be before a word, whose token may begin with its last space."""
    ids = prompt.token_ids
    if prompt.text[-1].isspace():
        *rest, last = encode(_ANY_LETTER)
        begun = pretrained.spellings[last].removesuffix(_ANY_LETTER)
        text = pretrained.decode([last])[:-1]
        if rest and begun and text.isspace() and prompt.text.endswith(text) and begun != pretrained.spellings[last]:
            return prompt._replace(token_ids=rest, healing=Healing(text, spelling.beginning_with(pretrained, begun)))
        ids = rest if rest and not begun else ids
    text = pretrained.decode(ids[-1:])
    longer = spelling.beginning_with(pretrained, pretrained.spellings[ids[-1]])
    may_be_cut = len(ids) > 1 and len(longer) > 1 and text and prompt.text.endswith(text)
    return prompt._replace(token_ids=ids, doubtful=Healing(text, longer) if may_be_cut else None)
