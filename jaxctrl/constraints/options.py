"""The options that say what must hold in every sample."""

import warnings
from typing import Literal

from jaxctrl.option_types import AnySchema, Locations, Texts, Tools
from jaxctrl.settings import Checked, Flag, setting


class Guarantees(Checked):
    """What every sample holds, what none does, and how it ends. Each matches as whole words, in any case."""

    require: Texts = setting(
        (),
        "Words or phrases that every continuation holds. a|b is either.",
        Flag(takes=list[str], metavar="'A, B|C'", is_basic=True),
    )
    inflect: bool = setting(False, "A required English word may take any form: run, runs, ran or running.")
    in_order: bool = setting(False, "The required entries come in the order given.")
    ban: Locations = setting(
        (),
        "Words or phrases that no continuation holds, or a file of them.",
        Flag(takes=list[str], metavar="'A, B'|FILE", is_basic=True),
    )
    stop: Texts = setting((), "End a sample before this text.", Flag(takes=list[str], metavar="TEXT"))
    whole_sentences: bool = setting(False, "End each sample at a sentence's end, within the length.")


class WritersRules(Checked):
    """Rules for the whole continuation. They go with each other, with required and banned words, and with steering."""

    count: Texts = setting(
        (),
        'How many words, sentences, paragraphs, lines, bullets, "texts" or /matches/: words=40..60, bullets=3.',
        Flag(takes=list[str], metavar="UNIT=LEAST..MOST", is_basic=True),
    )
    starts_with: str | None = setting(None, "Every continuation begins with this.", Flag(metavar="TEXT"))
    ends_with: str | None = setting(None, "Every continuation ends with this.", Flag(metavar="TEXT", is_basic=True))
    case: Literal["lower", "upper"] | None = setting(None, "The case of every letter.")
    only_words: Locations = setting(
        (), "Use no other words than these and their inflections.", Flag(takes=list[str], metavar="'A, B'|FILE")
    )


# pydantic has an old method named `schema`, and warns that the option hides it.
with warnings.catch_warnings(action="ignore", category=UserWarning):

    class Shapes(Checked):
        """The form of the whole continuation, which is complete within the length. Only tools and a schema combine."""

        regex: str | None = setting(None, "Every continuation matches this Python pattern.", Flag(metavar="PATTERN"))
        schema: AnySchema = setting(  # type: ignore[assignment]
            None,
            "Every continuation is JSON that meets this schema. In Python, also a pydantic model.",
            Flag(takes=str, metavar="FILE|JSON", is_basic=True),
        )
        choices: Texts = setting(
            None,
            "Answer with the likeliest of these, or with a temperature draw one.",
            Flag(takes=str, metavar="'A, B'|FILE"),
        )
        tools: Tools = setting(
            None,
            "Functions in OpenAI's form. Every call that a reply makes is valid and whole.",
            Flag(takes=str, metavar="FILE|JSON"),
        )
        tool_choice: str = setting(
            "auto", "auto to call or answer, required, none, or the tool to call.", Flag(metavar="CHOICE|NAME")
        )
        parallel_tool_calls: bool = setting(True, "A reply may have several calls.")
