"""The requests that a server makes of itself at the start, so that the usual kinds are compiled in time."""

from jaxctrl.serving.ask import Ask
from jaxctrl.serving.bodies.chats import Chat
from jaxctrl.serving.bodies.completions import Completion
from jaxctrl.settings import Values

_SHORT = "Say hello."
_LONG = "Say hello. " * 30
"""Is read in large chunks too."""


def usual_asks(is_chat: bool) -> list[Ask]:
    """Returns a short and a long request of the protocol alone, with its usual length."""
    if is_chat:
        bodies: list[Values] = [{"messages": [{"role": "user", "content": text}]} for text in (_SHORT, _LONG)]
        return [Chat.model_validate(body).ask() for body in bodies]
    return [Completion.model_validate({"prompt": text}).ask() for text in (_SHORT, _LONG)]
