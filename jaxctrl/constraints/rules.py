"""What a text must hold, must not hold, and how it ends, as users write it."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from jaxctrl.constraints.matching import MARK, Patterns, marked
from jaxctrl.constraints.shapes.shape import Shape
from jaxctrl.constraints.shapes.tools import Toolkit
from jaxctrl.constraints.stops import Stops
from jaxctrl.constraints.writing.cases import Case, in_case
from jaxctrl.constraints.writing.counts import parse_counts
from jaxctrl.constraints.writing.lexicons import words_in
from jaxctrl.constraints.writing.rules import Writing
from jaxctrl.errors import require
from jaxctrl.io.entries import MOST_ENTRIES, entries_or_file, typed_entries
from jaxctrl.io.sources import listed
from jaxctrl.io.templates import Template

MOST_REQUIRED = 32
LONGEST_ENTRY = 200
MOST_LISTED_WORDS = 20_000

_LONGEST_WORD = 50
_SURROGATE = re.compile("[\ud800-\udfff]")

patterns_of = functools.lru_cache(maxsize=16)(Patterns)
"""Many prompts share one long list of bans."""

NOTHING_REQUIRED = "inflect and in_order are about required words. Give some."


class Context(NamedTuple):
    """The prompt that a text follows.

    Attributes:
        prompt: Its text.
        is_open: The text goes on from it, and does not answer it.
        healed: Its end, which the text's first token writes again.
    """

    prompt: str
    is_open: bool = True
    healed: str = ""


class Rules(NamedTuple):
    """All that must hold in a text. Each of the `required` is a choice among entries."""

    required: tuple[tuple[str, ...], ...] = ()
    banned: tuple[str, ...] = ()
    stops: tuple[str, ...] = ()
    whole_sentences: bool = False
    template: Template | None = None
    shape: Shape | None = None
    in_order: bool = False
    writing: Writing | None = None

    @classmethod
    def of(cls, require: object = (), ban: object = (), stop: object = (), whole_sentences: bool = False) -> Self:
        """Takes the options of these names. Each of `ban` may name a file."""
        banned = [entry for spec in texts("ban", ban) for entry in entries_or_file(spec)]
        return cls(banned=_bans(banned), whole_sentences=whole_sentences).plus(require, (), stop)

    def plus(self, required: object, banned: object, stops: object) -> Self:
        """Adds lists of entries, and refuses a contradiction."""
        # In a shell or a cell, a line break is typed as a backslash and an n.
        typed = (form for stop in texts("stop", stops) for form in (stop, stop.replace("\\n", "\n")))
        ends = tuple(dict.fromkeys([*self.stops, *typed]))
        require(
            all(len(stop) <= LONGEST_ENTRY and marked(stop) for stop in ends),
            f"Give each stop 1 to {LONGEST_ENTRY} visible characters or spaces.",
        )
        more = _bans(entry for spec in texts("ban", banned) for entry in typed_entries(spec))
        bans = tuple(dict.fromkeys([*self.banned, *more])) if more else self.banned
        choices = [_choices(entry) for spec in texts("require", required) for entry in typed_entries(spec)]
        possible = (_possible(each, (self.banned, more), Stops(ends)) for each in (*self.required, *choices))
        distinct = tuple({frozenset(map(marked, each)): each for each in possible}.values())
        require(len(distinct) <= MOST_REQUIRED, f"At most {MOST_REQUIRED} entries can be required. Leave some out.")
        require(len(bans) <= 10 * MOST_ENTRIES, f"At most {10 * MOST_ENTRIES:,} entries can be banned in all.")
        return self._replace(required=distinct, banned=bans, stops=ends)

    def as_wanted(self, inflect: bool, in_order: bool) -> Self:
        """Takes the options of these names."""
        require(self.required or not (inflect or in_order), NOTHING_REQUIRED)
        forms = (tuple(dict.fromkeys(form for entry in own for form in _inflections(entry))) for own in self.required)
        required = (
            tuple(_possible(own, [self.banned], Stops(self.stops)) for own in forms) if inflect else self.required
        )
        return self._replace(required=required, in_order=in_order)

    def with_shape(self, shape: Shape | None) -> Self:
        """Adds a shape, and refuses the rules that it decides itself."""
        if shape:
            require(not self.in_order, f"The option {shape.option} decides the order. Leave out in_order.")
            require(
                not (self.stops or self.whole_sentences),
                f"The option {shape.option} decides where a text ends. Leave out stop and whole_sentences.",
            )
            require(not (shape.toolkit and self.required), "tools do not go with require. Leave out one of them.")
        return self._replace(shape=shape)

    def with_writing(self, writing: Writing | None) -> Self:
        """Adds a writer's rules, and refuses the others that decide where a text ends."""
        if writing:
            other = self.shape.option if self.shape else "stop" if self.stops else None
            require(not other, f"{other} does not go with {writing.named}. Leave out one or the other.")
        return self._replace(writing=writing)

    def printed(self, text: str) -> str:
        """Returns a continuation in its case, and without the spaces that its last token left."""
        if self.writing:
            text = in_case(text, self.writing.case)
        return text.rstrip() if (self.writing.drops_last_spaces if self.writing else self.whole_sentences) else text

    @property
    def entries(self) -> list[str]:
        """All that are required, alone or as an alternative."""
        return [entry for choices in self.required for entry in choices]

    def bans_the_end_of(self, text: str, end: str) -> bool:
        """Tells whether a banned entry in a text reaches into this end of it."""
        tail = MARK + marked(text[-4 * LONGEST_ENTRY :])
        return any(stop > len(tail) - len(marked(end)) for _, stop in patterns_of(self.banned).matches(tail + MARK))

    @property
    def choices(self) -> list[str]:
        """The choices, if those are its shape."""
        return self.shape.choices if self.shape else []

    @property
    def toolkit(self) -> Toolkit | None:
        """The tools that the text may call."""
        return self.shape.toolkit if self.shape else None

    @property
    def decides_the_end(self) -> bool:
        """Whether a text may be over though the model has drawn no end."""
        return bool(self.whole_sentences or self.template or self.shape or self.writing)

    @property
    def guarantees(self) -> bool:
        """Whether it asks for more than stops."""
        return bool(self.required or self.banned or self.whole_sentences or self.template or self.shape)


def texts(name: str, given: object) -> list[str]:
    """Returns an option's one text or several as a list, and refuses anything else."""
    specs = listed(() if given is None else given)
    require(all(isinstance(spec, str) for spec in specs), f"{name} takes text or a list of texts, not {given!r:.60}.")
    require(not any(map(_SURROGATE.search, specs)), f"{name} is not valid Unicode. Pass it as UTF-8.")
    return specs


def writing_of(
    count: object, starts_with: str | None, ends_with: str | None, case: Case | None, only_words: frozenset[str]
) -> Writing | None:
    """Takes the options of these names. In a shell or a cell, a line break is typed as a backslash and an n."""
    (opening,) = texts("starts_with", starts_with or "")
    (closing,) = texts("ends_with", ends_with or "")
    opening = opening.replace("\\n", "\n").rstrip(" ")
    closing = closing.replace("\\n", "\n").strip()
    require(marked(closing) or not ends_with, "ends_with has nothing visible. Give it the text's last words.")
    writing = Writing(parse_counts(texts("count", count)), opening, closing, case, only_words).checked()
    return None if writing == Writing() else writing


def listed_words(given: object, reads_files: bool) -> frozenset[str]:
    """Reads `only_words`, and adds each English word's other forms."""
    specs = texts("only_words", [str(each) if isinstance(each, Path) else each for each in listed(given or ())])
    read = entries_or_file if reads_files else typed_entries
    words = {word for spec in specs for entry in read(spec) for word in words_in(entry)}
    require(words or not specs, "only_words has no words. Give a list of them, or a file.")
    require(len(words) <= MOST_LISTED_WORDS, f"only_words has over {MOST_LISTED_WORDS:,} words. List fewer.")
    require(
        all(len(word) <= _LONGEST_WORD for word in words), f"only_words takes words of up to {_LONGEST_WORD} letters."
    )
    forms = {form for word in words for form in _inflections(word) if words_in(form) == [form]}
    plain = {form.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for form in forms}
    return frozenset(plain | {form.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}") for form in plain})


def _bans(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(choice for entry in entries for choice in _choices(entry)))


def _choices(entry: str) -> tuple[str, ...]:
    choices = tuple(choice.strip() for choice in entry.split("|")) if entry.strip("|") else (entry,)
    require(all(map(marked, choices)), f"{entry!r} has an empty choice. Write it like ferry|boat.")
    require(
        max(map(len, choices)) <= LONGEST_ENTRY, f"{entry[:40]!r}... is over {LONGEST_ENTRY} characters. Shorten it."
    )
    return choices


def _inflections(entry: str) -> list[str]:
    """Returns the entry, and the same with any one English word in another form."""
    import lemminflect  # Reads its dictionaries.

    words = entry.split()
    forms = [entry]
    for place, word in enumerate(map(str.lower, words)):
        lemmas = {word: None} | {lemma: part for part, own in lemminflect.getAllLemmas(word).items() for lemma in own}
        tables = (
            lemminflect.getAllInflections(lemma, None if lemma == word else part) for lemma, part in lemmas.items()
        )
        others = sorted({form for table in tables for own in table.values() for form in own} - {word})
        forms += [" ".join([*words[:place], form, *words[place + 1 :]]) for form in others]
    return forms


def _possible(choices: tuple[str, ...], bans: Iterable[tuple[str, ...]], stops: Stops) -> tuple[str, ...]:
    lists = [patterns_of(each) for each in bans if each]
    shown = "|".join(choices)
    unbanned = tuple(choice for choice in choices if not any(each.found_in(choice) for each in lists))
    require(unbanned, f"{shown!r} is required, but holds a banned entry. Leave out one of the two.")
    possible = tuple(choice for choice in unbanned if stops.before_first(choice) is None)
    require(possible, f"{shown!r} is required, but holds a stop text. Leave out one of the two.")
    return possible
