"""Prompts, from what the user gives to what the model reads."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from jaxctrl.constraints.rules import Context
from jaxctrl.errors import require
from jaxctrl.io.sources import listed
from jaxctrl.models import chat, spelling
from jaxctrl.models.codes import code_text
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.spec import Spec
from jaxctrl.targets.description import instructed, preceded

PromptLike = str | Mapping[str, object] | chat.Messages
"""A string, a list of messages, or a record with either as its `prompt` or `messages`."""

PromptsLike = str | Sequence[PromptLike]

Content = str | chat.Messages
"""A prompt less the other fields of its record."""

_ANY_LETTER = "a"


class Tokenised(str):
    """A prompt that was given as `token_ids`. The model reads just those, unless text is put before them."""

    token_ids: list[int]

    @classmethod
    def of(cls, token_ids: list[int], pretrained: Pretrained) -> Self:
        """Spells the ids, and refuses one that the model lacks."""
        largest = pretrained.model.vocab_size - 1
        require(token_ids and 0 <= min(token_ids) <= max(token_ids) <= largest, f"Give token ids from 0 to {largest}.")
        text = cls(pretrained.decode(token_ids))
        text.token_ids = token_ids
        return text


class Healing(NamedTuple):
    """The end of a prompt that is taken off: as text, and as the vocabulary spells it.

    The first new token must begin with it.
    """

    text: str
    spelling: str


class Prompt(NamedTuple):
    """A prompt's text and tokens.

    Attributes:
        content: The text or the messages as given.
        is_open: Its samples go on with its text, and do not answer it.
        healing: What was taken off the `token_ids`, so that the model can choose a longer token ("token healing").
        if_cut_short: What is taken off if the model, having read the rest, finds that the last token was cut short.
        contrasted: Its ids for the wanted and the unwanted side of a contrast, where those are read.
        unsteered: Its ids with no code and nothing asked, where those are read.
    """

    text: str
    content: Content
    token_ids: list[int]
    is_open: bool
    healing: Healing | None = None
    if_cut_short: Healing | None = None
    contrasted: tuple[list[int] | None, ...] = (None, None)
    unsteered: list[int] | None = None

    @property
    def positions(self) -> int:
        """The length of its longest reading."""
        return max(len(ids or ()) for ids in (self.token_ids, self.unsteered, *self.contrasted))

    @property
    def healed(self) -> str:
        """The end of its text that the first new token writes again."""
        return self.healing.text if self.healing else ""

    @property
    def context(self) -> Context:
        """What a constraint must know of it."""
        return Context(self.text, self.is_open, self.healed)

    def without_last_token(self) -> Self:
        """Takes off a last token that was cut short."""
        return self._replace(
            token_ids=self.token_ids[:-1],
            healing=self.if_cut_short,
            if_cut_short=None,
            contrasted=tuple(ids and ids[:-1] for ids in self.contrasted),
            unsteered=self.unsteered and (self.unsteered[:-1] or self.unsteered),
        )

    def with_contrast(self, sides: Sequence[list[int] | None]) -> Self:
        """Adds the two sides of a contrast. It can be healed only if they end as it does."""
        ends_alike = all(ids is None or (len(ids) > 1 and ids[-1:] == self.token_ids[-1:]) for ids in sides)
        return self._replace(contrasted=tuple(sides), if_cut_short=self.if_cut_short if ends_alike else None)


def listed_prompts(given: object) -> list[PromptLike]:
    """Returns one prompt or several as a list. A list of messages is one prompt."""
    items = listed(given)
    is_chat = items and all(isinstance(item, Mapping) and "role" in item and "prompt" not in item for item in items)
    return [items] if is_chat else items


def encode_prompt(content: Content, spec: Spec, description: str = "") -> Prompt:
    """Returns a prompt's tokens, with any `description` that the model is to read first."""
    if spec.chat:
        content = content if isinstance(content, str) else chat.checked_messages(content)
        messages = _with_system(content, spec.system)
        text = messages[-1]["content"]
        is_open = messages[-1]["role"] == "assistant"
        encode = functools.partial(_chat_ids, messages, spec, description)
    else:
        assert isinstance(content, str)
        text = content
        is_open = True
        encode = functools.partial(_plain_ids, content, spec, description)

    prompt = Prompt(text, content, encode(""), is_open)
    may_heal = is_open and text and spec.token_healing and not isinstance(content, Tokenised)
    return _healed(prompt, encode, spec.pretrained) if may_heal else prompt


def _with_system(content: Content, system: str | None) -> chat.Messages:
    messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
    if system is None:
        return messages
    require(messages[0]["role"] != "system", "The chat has a system message of its own. Leave out --system.")
    return [{"role": "system", "content": system}, *messages]


def _chat_ids(messages: chat.Messages, spec: Spec, description: str, suffix: str) -> list[int]:
    *earlier, last = messages
    turns = _asked([*earlier, {**last, "content": last["content"] + suffix}], spec.ask and f" {spec.ask}")
    if (told := spec.told) and any(message["role"] == "user" for message in turns):
        turns = _asked(turns, f"\n\n{told}")
    template = spec.pretrained.chat_template
    return template.encode(instructed(description, turns), spec.date, spec.thinking, spec.offered_tools)


def _plain_ids(text: str, spec: Spec, description: str, suffix: str) -> list[int]:
    pretrained = spec.pretrained
    whole = code_text(pretrained, spec.code) + preceded(description, preceded(spec.ask or "", text)) + suffix
    if isinstance(text, Tokenised) and whole == text:
        return text.token_ids
    has_start = spec.start_token or spec.code or not whole  # A code is learnt after that token.
    return pretrained.encode(whole) if has_start else pretrained.tokenize(whole)


def _asked(messages: chat.Messages, request: str | None) -> chat.Messages:
    """Adds a request to the end of the user's last message."""
    if not request:
        return messages
    places = [place for place, message in enumerate(messages) if message["role"] == "user"]
    require(places, "The chat has no message of the user to add --ask to. Add one, or use --system.")
    last = messages[places[-1]]
    return [*messages[: places[-1]], {**last, "content": last["content"] + request}, *messages[places[-1] + 1 :]]


def _healed(prompt: Prompt, encode: Callable[[str], list[int]], pretrained: Pretrained) -> Prompt:
    """Takes off a last space that the next word's token may begin with, or notes a token that may be cut short."""
    ids = prompt.token_ids
    if prompt.text[-1].isspace():
        *rest, last = encode(_ANY_LETTER)
        begun = pretrained.spellings[last].removesuffix(_ANY_LETTER)
        space = pretrained.decode([last])[:-1]
        joins_the_word = begun not in ("", pretrained.spellings[last])
        if rest and joins_the_word and space.isspace() and prompt.text.endswith(space):
            return prompt._replace(token_ids=rest, healing=Healing(space, begun))
        if rest and not begun:
            ids = rest

    end = Healing(pretrained.decode(ids[-1:]), pretrained.spellings[ids[-1]])
    has_longer_tokens = len(spelling.beginning_with(pretrained, end.spelling)) > 1
    may_be_cut = len(ids) > 1 and has_longer_tokens and end.text and prompt.text.endswith(end.text)
    return prompt._replace(token_ids=ids, if_cut_short=end if may_be_cut else None)
