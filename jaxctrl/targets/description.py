"""`like` and `unlike`: a text that shows or describes what is wanted, or what is not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

from jaxctrl.errors import require
from jaxctrl.models import chat
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Direction, Reader, SecondReading, Target
from jaxctrl.targets.directions import FROM_TEXTS, in_middle_layers
from jaxctrl.targets.signals import Signal

INSTRUCTION = "Write your reply like this: {}"
_ANY_QUESTION = [{"role": "user", "content": "Tell me something."}]


@dataclasses.dataclass(frozen=True, eq=False)
class Description(Target):
    """A text after which the model reads each sample a second time."""

    score_meaning = "how much likelier a token is after the wanted text than after the unwanted one, as a mean of logs"

    @classmethod
    def parse(cls, text: str, option: str, avoided: bool) -> Self:
        """Reads the option `like` or `unlike`."""
        require(text.strip(), f"{option} is empty. Give it a text, or leave it out.")
        return cls(text, option=option, avoided=avoided)

    @property
    def signals(self) -> Signal:
        return Signal.CONTRAST | Signal.MINOR_DIRECTION

    @property
    def reading(self) -> SecondReading:
        return SecondReading(lead_in=self.source)


def contrast_direction(reader: Reader, wanted: str, unwanted: str) -> Direction:
    """Finds the direction from one description to another. An empty one stands for the prompt as it is."""

    def opening(description: str) -> list[int]:
        if reader.is_chat:
            return reader.pretrained.chat_template.encode(instructed(description, _ANY_QUESTION), reader.date)
        return reader.pretrained.encode(description)

    shift = priming.shift(reader.pretrained, [opening(wanted)], [opening(unwanted)])
    return in_middle_layers(shift.direction, FROM_TEXTS)


def preceded(description: str, prompt: str) -> str:
    """Puts a description before a plain prompt."""
    return f"{description}\n\n{prompt}" if description else prompt


def instructed(description: str, messages: chat.Messages) -> Sequence[Mapping[str, str]]:
    """Adds a description to the end of a chat's system message."""
    if not description:
        return messages
    instruction = INSTRUCTION.format(description)
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    return [{**messages[0], "content": f"{messages[0]['content']}\n{instruction}"}, *messages[1:]]
