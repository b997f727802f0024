"""The options that say what must hold in every sample."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

from jaxctrl.support.settings import Flag, setting

if TYPE_CHECKING:
    from jaxctrl.support.sources import Sources


class Guarantees(TypedDict, total=False):
    """What every sample holds, what none does, and how it ends. Each matches as whole words, in any case."""

    require: Annotated[
        "str | Sequence[str]",
        setting((), "Words or phrases that every continuation holds. a|b is either."),
        Flag(takes=list[str], metavar="'A, B|C'", is_basic=True),
    ]
    ban: Annotated[
        "Sources",
        setting((), "Words or phrases that no continuation holds, or a file of them."),
        Flag(takes=list[str], metavar="'A, B'|FILE", is_basic=True),
    ]
    stop: Annotated[
        "str | Sequence[str]", setting((), "End a sample before this text."), Flag(takes=list[str], metavar="TEXT")
    ]
    whole_sentences: Annotated[bool, setting(False, "End each sample at a sentence's end, within the length.")]
