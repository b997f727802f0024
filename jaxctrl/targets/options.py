"""The options that name targets. `kinds.py` has the reader of each."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from jaxctrl.settings import Flag, setting

if TYPE_CHECKING:
    from jaxctrl.core.attributes.contract import Attribute
    from jaxctrl.io.sources import Sources
    from jaxctrl.targets.heads.target import HeadLike
    from jaxctrl.targets.scorers import ScorerLike


class Targets(TypedDict, total=False):
    """What to steer towards. All but the last four take several, and `@WEIGHT` scales one's part in the steering."""

    topics: Annotated[
        "Sources",
        setting((), "A list of words, such as space, or a file of them."),
        Flag(("--topic",), list[str], "NAME|FILE", is_basic=True),
    ]
    words: Annotated[
        "str | Sequence[str]",
        setting((), "A list of words or phrases, typed here."),
        Flag(takes=list[str], metavar="'A, B'"),
    ]
    heads: Annotated[
        "HeadLike | Sequence[HeadLike]",
        setting((), "A classifier's class, such as sentiment:positive."),
        Flag(("--head",), list[str], "NAME|FILE:CLASS"),
    ]
    guides: Annotated[
        "Sources",
        setting((), "A guide's label, such as sentiment:positive; or a list of words."),
        Flag(("--guide",), list[str], "NAME|FILE[:LABEL]", is_basic=True),
    ]
    avoid: Annotated[
        "HeadLike | Attribute | Sequence[HeadLike | Attribute]",
        setting((), "Discourage a list, a head's class, a guide's label or a vector. Only --ban rules words out."),
        Flag(takes=list[str], metavar="TARGET"),
    ]
    attributes: Annotated[
        "Attribute | Sequence[Attribute]", setting((), "Attribute objects of your own."), Flag(takes=None)
    ]
    scorer: Annotated[
        "ScorerLike | Sequence[ScorerLike]",
        setting(
            (), "A Hugging Face classifier's label, or in Python a function of a text. It chooses among particles."
        ),
        Flag(takes=list[str], metavar="MODEL:LABEL"),
    ]
    vectors: Annotated[
        "Sources", setting((), "An instruction's vector, from vector train."), Flag(("--vector",), list[str], "FILE")
    ]
    like: Annotated[
        str | None,
        setting(None, "Steer towards what follows this example or description."),
        Flag(metavar="TEXT", is_basic=True),
    ]
    unlike: Annotated[str | None, setting(None, "And away from what follows this one."), Flag(metavar="TEXT")]
    expert: Annotated[
        "str | Path | None",
        setting(None, "Guide by what this adapter likes, as in DExperts. Its model needs the same tokens."),
        Flag(takes=str, metavar="DIR"),
    ]
    anti_expert: Annotated[
        "str | Path | None",
        setting(None, "And away from what this one likes."),
        Flag(takes=str, metavar="DIR", default="the expert's bare model"),
    ]


class BagSettings(TypedDict, total=False):
    """How a list of words becomes a bag."""

    count_repeated_words: Annotated[
        bool, setting(False, "A word listed twice counts twice."), Flag(("--count-repeated-words/--count-words-once",))
    ]
    phrases: Annotated[bool, setting(True, "Use entries of several tokens.")]
