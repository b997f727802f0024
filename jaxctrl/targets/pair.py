"""`like` and `unlike`: a text that shows or describes what is wanted, and one for what is not."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.models import chat
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets import priming

_INSTRUCTION = "Write your reply like this: {}"
_ANY_QUESTION = [{"role": "user", "content": "Tell me something."}]


class Pair(NamedTuple):
    """A side that is None leaves a prompt as it is."""

    like: str | None
    unlike: str | None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self | None:
        """Below a strength of 0 they change places."""
        sides = [settings.get("like"), settings.get("unlike")]
        return cls(*sides[:: -1 if settings["strength"] < 0 else 1]) if any(sides) else None

    def direction(self, pretrained: Pretrained, is_chat: bool, date: str | None) -> Float[np.ndarray, "layers width"]:
        def opening(side: str | None) -> list[int]:
            if is_chat:
                return chat.encode_chat(pretrained, instructed(side, _ANY_QUESTION), date)
            return pretrained.encode(side or "")

        return priming.shift(pretrained, [opening(self.like)], [opening(self.unlike)]).direction


def preceded(side: str | None, prompt: str) -> str:
    return f"{side}\n\n{prompt}" if side else prompt


def instructed(side: str | None, messages: chat.Messages) -> Sequence[Mapping[str, str]]:
    """The chat with the text at the end of its system message."""
    if not side:
        return messages
    instruction = _INSTRUCTION.format(side)
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    return [{**messages[0], "content": f"{messages[0]['content']}\n{instruction}"}, *messages[1:]]
