"""The options that say what must hold in every sample."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from jaxctrl.settings import Flag, setting

if TYPE_CHECKING:
    from pathlib import Path

    from jaxctrl.io.sources import Sources


class Guarantees(TypedDict, total=False):
    """What every sample holds, what none does, and how it ends. Each matches as whole words, in any case."""

    require: Annotated[
        "str | Sequence[str]",
        setting((), "Words or phrases that every continuation holds. a|b is either."),
        Flag(takes=list[str], metavar="'A, B|C'", is_basic=True),
    ]
    inflect: Annotated[bool, setting(False, "A required English word may take any form: run, runs, ran or running.")]
    in_order: Annotated[bool, setting(False, "The required entries come in the order given.")]
    ban: Annotated[
        "Sources",
        setting((), "Words or phrases that no continuation holds, or a file of them."),
        Flag(takes=list[str], metavar="'A, B'|FILE", is_basic=True),
    ]
    stop: Annotated[
        "str | Sequence[str]", setting((), "End a sample before this text."), Flag(takes=list[str], metavar="TEXT")
    ]
    whole_sentences: Annotated[bool, setting(False, "End each sample at a sentence's end, within the length.")]


class Shapes(TypedDict, total=False):
    """The form of the whole continuation, which is complete within the length. Give at most one."""

    regex: Annotated[
        str | None, setting(None, "Every continuation matches this Python pattern."), Flag(metavar="PATTERN")
    ]
    schema: Annotated[
        "str | Path | Mapping[str, Any] | type | None",
        setting(None, "Every continuation is JSON that meets this schema. In Python, also a pydantic model."),
        Flag(takes=str, metavar="FILE|JSON", is_basic=True),
    ]
    choices: Annotated[
        "str | Sequence[str] | None",
        setting(None, "Answer with the likeliest of these, or with a temperature draw one."),
        Flag(takes=str, metavar="'A, B'"),
    ]
