"""The options that name targets. `kinds.py` has the reader of each."""

from jaxctrl.option_types import Attributes, Avoided, Heads, Location, Locations, Scorers, Texts
from jaxctrl.settings import Checked, Flag, setting


class Targets(Checked):
    """What to steer towards. All but the last four take several, and `@WEIGHT` scales one's part in the steering."""

    topics: Locations = setting(
        (),
        "A list of words, such as space, or a file of them.",
        Flag(("--topic",), list[str], "NAME|FILE", is_basic=True),
    )
    words: Texts = setting((), "A list of words or phrases, typed here.", Flag(takes=list[str], metavar="'A, B'"))
    heads: Heads = setting(
        (), "A classifier's class, such as sentiment:positive.", Flag(("--head",), list[str], "NAME|FILE:CLASS")
    )
    guides: Locations = setting(
        (),
        "A guide's label, such as sentiment:positive; or a list of words.",
        Flag(("--guide",), list[str], "NAME|FILE[:LABEL]", is_basic=True),
    )
    avoid: Avoided = setting(
        (),
        "Discourage a list, a guide's label, a head's class or a vector. Only --ban rules words out.",
        Flag(takes=list[str], metavar="TARGET"),
    )
    attributes: Attributes = setting((), "Attribute objects of your own.", Flag(takes=None))
    scorer: Scorers = setting(
        (),
        "A Hugging Face classifier's label, or in Python a function of a text. It chooses among particles.",
        Flag(takes=list[str], metavar="MODEL:LABEL"),
    )
    vectors: Locations = setting(
        (), "An instruction's vector, from vector train.", Flag(("--vector",), list[str], "FILE")
    )
    like: str | None = setting(
        None, "Steer towards what follows this example or description.", Flag(metavar="TEXT", is_basic=True)
    )
    unlike: str | None = setting(None, "And away from what follows this one.", Flag(metavar="TEXT"))
    expert: Location = setting(
        None,
        "Guide by what this adapter likes, as in DExperts. Its model needs the same tokens.",
        Flag(takes=str, metavar="DIR"),
    )
    anti_expert: Location = setting(
        None, "And away from what this one likes.", Flag(takes=str, metavar="DIR", default="the expert's bare model")
    )


class BagSettings(Checked):
    """How a list of words becomes a bag."""

    count_repeated_words: bool = setting(
        False, "A word listed twice counts twice.", Flag(("--count-repeated-words/--count-words-once",))
    )
    phrases: bool = setting(True, "Use entries of several tokens.")
