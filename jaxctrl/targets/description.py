"""`like` and `unlike`: a text that shows or describes what is wanted, or what is not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.models import chat
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Reader, Target

_INSTRUCTION = "Write your reply like this: {}"
_ANY_QUESTION = [{"role": "user", "content": "Tell me something."}]


@dataclasses.dataclass(frozen=True, eq=False)
class Description(Target):
    """The model reads each text a second time, after this one."""

    score_meaning = "how much likelier a token is after the wanted text than after the unwanted one, as a mean of logs"

    @classmethod
    def parse(cls, text: Any, option: str, avoided: bool) -> Self:
        require(text.strip(), f"{option} is empty. Give it a text, or leave it out.")
        return cls(text, option=option, avoided=avoided, reweighs=True)

    def guide(self, reader: Reader) -> None:
        return None


def contrast_direction(reader: Reader, wanted: str, unwanted: str) -> Float[np.ndarray, "layers width"]:
    """An empty side is the prompt as it is."""

    def opening(side: str) -> list[int]:
        if reader.is_chat:
            return reader.pretrained.chat_template.encode(instructed(side, _ANY_QUESTION), reader.date)
        return reader.pretrained.encode(side)

    return priming.shift(reader.pretrained, [opening(wanted)], [opening(unwanted)]).direction


def described_words(reader: Reader, text: str) -> list[int]:
    """The tokens with which a model would copy the words of a description, in any case."""
    words = {
        form
        for word in (_INSTRUCTION.format(text) if reader.is_chat else text).split()
        for form in (word, word.lower(), word.capitalize(), word.upper())
    }
    pretrained = reader.pretrained
    return [token for word in words for token in (*pretrained.tokenize(word), *pretrained.word_tokens(word))]


def preceded(side: str, prompt: str) -> str:
    return f"{side}\n\n{prompt}" if side else prompt


def instructed(side: str, messages: chat.Messages) -> Sequence[Mapping[str, str]]:
    """The chat with the text at the end of its system message."""
    if not side:
        return messages
    instruction = _INSTRUCTION.format(side)
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    return [{**messages[0], "content": f"{messages[0]['content']}\n{instruction}"}, *messages[1:]]
