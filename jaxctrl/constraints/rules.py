"""What a text must hold, must not hold, and how it ends, as users write it."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxctrl.constraints.characters import MARK, Patterns, marked
from jaxctrl.constraints.templates import Template
from jaxctrl.errors import require
from jaxctrl.support.sources import exists, listed
from jaxctrl.targets.word_lists import MOST_ENTRIES, read_word_file, split_words

MOST_REQUIRED, LONGEST_ENTRY = 32, 200

_LIKE_A_PATH = re.compile(r"[^,]*\.(txt|csv|tsv|lst)|(~|\.\.?)?/[^,]*", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Rules(NamedTuple):
    """Each of the `required` is a choice among entries.

    A text begins by repeating what was `taken_back` from its prompt, or else perhaps `inside_a_word` of it.
    `mentioned` has the places of the required entries that the prompt holds too.
    """

    required: tuple[tuple[str, ...], ...] = ()
    banned: tuple[str, ...] = ()
    stops: tuple[str, ...] = ()
    whole_sentences: bool = False
    template: Template | None = None
    taken_back: str = ""
    inside_a_word: bool = False
    mentioned: tuple[int, ...] = ()

    @classmethod
    def of(cls, required: Any = (), banned: Any = (), stops: Any = (), whole_sentences: bool = False) -> Self:
        """Each of `banned` may name a file."""
        entries = [entry for spec in texts("ban", banned) for entry in _entries_or_file(spec)]
        stops = tuple(dict.fromkeys(texts("stop", stops)))
        require(
            all(0 < len(stop) <= LONGEST_ENTRY for stop in stops), f"Give each stop 1 to {LONGEST_ENTRY} characters."
        )
        return cls(stops=stops, whole_sentences=whole_sentences).plus(texts("require", required), entries)

    def plus(self, required: Iterable[str], banned: Iterable[str], which: str = "") -> Self:
        """Adds lists of entries with commas between them, and refuses a contradiction."""
        choices = [_choices(entry) for spec in required for entry in split_words(spec)]
        more = [choice for spec in banned for entry in split_words(spec) for choice in _choices(entry)]
        if not choices and not more:
            return self
        bans = tuple(dict.fromkeys([*self.banned, *more]))
        patterns = Patterns(in_every_form(bans) if self.required or choices else ())
        possible = (_possible(each, patterns, self.stops, which) for each in (*self.required, *choices))
        distinct = tuple({frozenset(map(marked, each)): each for each in possible}.values())
        require(
            len(distinct) <= MOST_REQUIRED, f"{which}At most {MOST_REQUIRED} entries can be required. Leave some out."
        )
        require(len(bans) <= 10 * MOST_ENTRIES, f"{which}At most {10 * MOST_ENTRIES:,} entries can be banned in all.")
        return self._replace(required=distinct, banned=bans)

    def after(self, prompt: str) -> Self:
        text = marked(prompt) if self.required else ""
        places = (place for place, choices in enumerate(self.required) if any(marked(each) in text for each in choices))
        return self._replace(mentioned=tuple(places))

    @property
    def guarantees(self) -> bool:
        return bool(self.required or self.banned or self.whole_sentences or self.template)

    def before_stop(self, text: str) -> str | None:
        """The text before the first stop to be complete, or None if it has none."""
        found = [(text.find(stop) + len(stop), text.find(stop)) for stop in self.stops if stop in text]
        return text[: min(found)[1]] if found else None


def texts(name: str, given: Any) -> list[str]:
    specs = listed(() if given is None else given)
    require(all(isinstance(spec, str) for spec in specs), f"{name} takes text or a list of texts, not {given!r:.60}.")
    require(not any(map(_SURROGATE.search, specs)), f"{name} is not valid Unicode. Pass it as UTF-8.")
    return specs


def in_every_form(entries: Iterable[str]) -> list[str]:
    """With ß as ss, accents joined or apart, and either apostrophe."""
    forms = []
    for entry in entries:
        forms.append(entry)
        if not entry.isascii():
            forms += [
                unicodedata.normalize(form, each) for form in ("NFC", "NFD") for each in (entry, entry.casefold())
            ]
        if re.search("['\u2019]", entry):
            forms += [re.sub("['\u2019]", apostrophe, entry) for apostrophe in "'\u2019"]
    return list(dict.fromkeys(forms))


def _entries_or_file(spec: str) -> list[str]:
    if exists(spec) and not Path(spec).is_dir():
        return read_word_file(Path(spec))
    require(not _LIKE_A_PATH.fullmatch(spec), f"There is no file {spec}. To ban that text, put a comma after it.")
    return [spec]


def _choices(entry: str) -> tuple[str, ...]:
    choices = tuple(choice.strip() for choice in entry.split("|"))
    require(all(choices), f"{entry!r} has an empty choice. Write it like ferry|boat.")
    require(
        max(map(len, choices)) <= LONGEST_ENTRY, f"{entry[:40]!r}... is over {LONGEST_ENTRY} characters. Shorten it."
    )
    return choices


def _possible(choices: tuple[str, ...], banned: Patterns, stops: tuple[str, ...], which: str) -> tuple[str, ...]:
    unbanned = tuple(choice for choice in choices if not banned.is_complete_in(MARK + marked(choice) + MARK))
    shown = "|".join(choices)
    require(unbanned, f"{which}{shown!r} is required, but holds a banned entry. Leave out one of the two.")
    possible = tuple(choice for choice in unbanned if not any(stop in choice for stop in stops))
    require(possible, f"{which}{shown!r} is required, but holds a stop text. Leave out one of the two.")
    return possible
