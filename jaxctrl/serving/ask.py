"""A request in the library's terms, whichever route it came by."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jaxctrl.settings import Values

Prompt = str | list[int] | list[Values]


class Ask(NamedTuple):
    """What a body asks for.

    Attributes:
        prompts: Each is a text, token ids, messages or a template, by the `kind`.
        usual_length: Stands where the options have no length, as far as it fits.
        stops: Exact texts, which the server itself cuts at.
        alternatives: None without log-probabilities.
        is_protocols: It uses only the protocol's own fields, and so gets the protocol's defaults.
        writes: False where only the prompt is wanted.
        repeated: For `/v1/responses` alone, the fields that its answer repeats.
    """

    kind: Literal["completion", "chat", "fill"]
    model: str | None
    prompts: Sequence[Prompt]
    options: Values
    usual_length: int = 0
    stops: tuple[str, ...] = ()
    alternatives: int | None = None
    is_protocols: bool = False
    echoes: bool = False
    writes: bool = True
    streams: bool = False
    reports_usage: bool = False
    explains: bool = False
    repeated: Values | None = None
