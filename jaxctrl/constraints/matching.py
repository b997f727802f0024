"""The one definition of a match, for bans, required words and stops.

Text is folded a character at a time: caseless, in Unicode's compatibility form, with one apostrophe, and without
invisible characters. Any run of whitespace is one space. An entry needs a word boundary at an edge that is a letter or
a digit, in a script that has spaces.

In marked text, every character that is no part of a word has a mark on each side. So text can be marked a token at a
time, and a whole word is a plain substring.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

MARK = "\ud800"
SPACE = f"{MARK} {MARK}"
ABSORBED = {SPACE: SPACE, "i": "\N{COMBINING DOT ABOVE}"}
"""After each key, its value changes nothing. The dot is that of a Turkish capital I."""

_MARKS = re.compile(MARK)
_REPEATS = re.compile("|".join(f"(?<={before})(?:{absorbed})+" for before, absorbed in ABSORBED.items()))
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc", "'''")
_SYMBOLS = ("So", "No", "Sk")
"""These keep their own form: as letters, a trade mark sign or a superscript would join the word before it."""

_FOLDING_PLANES = (range(0x80, 0xD800), range(0xE000, 0x20000), range(0x2F800, 0x2FA20), range(0xE0000, 0xE01F0))
_MOST_FORMS = 64


def is_unspaced(character: str) -> bool:
    """Tells whether a character's script shows no boundaries, as Chinese, Japanese and Thai do not."""
    return bool(_UNSPACED.match(character))


@functools.cache
def is_letter(character: str) -> bool:
    """Tells whether a folded character is part of a word. Digits and combining marks are."""
    category = unicodedata.category(character)
    return category[0] in "LMN" and category != "No" and not is_unspaced(character)


def fold(character: str) -> str:
    """Returns what a character counts as in a match."""
    category = unicodedata.category(character)
    if character.isspace() or category == "Cf" or _VARIATION_SELECTORS.match(character):
        return " " if character.isspace() else ""
    normalised = functools.partial(unicodedata.normalize, "NFD" if category in _SYMBOLS else "NFKD")
    text = normalised(normalised(character).casefold()).translate(_APOSTROPHES)
    # With no boundary to follow it, a bare kana or symbol would match the start of one that has a mark.
    return text if is_letter(text[0]) else unicodedata.normalize("NFC", text)


def is_in_word(character: str) -> bool:
    """Tells whether a character, as it is written, is part of a word."""
    return marked(character)[:1] not in ("", MARK)


class _Marked(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = "".join(each if is_letter(each) else MARK + each + MARK for each in fold(chr(code)))
        return self[code]


_MARKED = _Marked()


def marked(text: str) -> str:
    """Folds a text, and puts a mark on each side of every character that is no part of a word."""
    return _REPEATS.sub("", text.translate(_MARKED))


def joined(before: str, after: str) -> str:
    """Joins two marked texts."""
    return _REPEATS.sub("", before + after)


def forms(entry: str) -> list[str]:
    """Returns the ways to write an entry that folding leaves apart: kana whole or in two, marks in any order."""
    if entry.isascii():
        return [entry]
    choices = []
    for is_mark, run in itertools.groupby(
        unicodedata.normalize("NFD", entry), lambda each: unicodedata.combining(each) > 0
    ):
        text = "".join(run)
        orders = map("".join, itertools.permutations(text)) if is_mark and len(text) <= 3 else [text]
        choices.append([each for each in orders if unicodedata.normalize("NFD", each) == text])
    spelt = map("".join, itertools.islice(itertools.product(*choices), _MOST_FORMS))
    composed = unicodedata.normalize("NFKC" if any(map(is_unspaced, entry)) else "NFC", entry)
    return list(
        {marked(each): each for each in (*spelt, unicodedata.normalize("NFD", composed), composed, entry)}.values()
    )


def pattern(entry: str) -> str:
    """Returns the entry as marked text holds it, less the mark that must follow if it ends in a letter."""
    text = marked(entry)
    return text if text.startswith(MARK) else MARK + text


def characters_within(letters: Iterable[str]) -> list[str]:
    """Returns every character beyond ASCII that could be part of a match with these folded letters."""
    known = {*letters, " ", ABSORBED["i"]}
    folding = (each for each, parts in _folding_characters() if not parts or any(map(known.issuperset, parts)))
    return sorted({*folding, *(each for each in known if not each.isascii())})


@functools.cache
def _folding_characters() -> list[tuple[str, list[str]]]:
    """Returns each character that folding changes, with the words and signs that it becomes."""
    every = "".join(map(chr, itertools.chain(*_FOLDING_PLANES)))
    changed = (
        each
        for each in every
        if not (each.isprintable() and each == each.casefold() and unicodedata.is_normalized("NFKD", each))
        and unicodedata.category(each) not in ("Cn", "Co")
    )
    selectors = [*_VARIATION_SELECTORS.findall(every), *map(chr, _APOSTROPHES)]
    return [(each, list(filter(None, marked(each).split(MARK)))) for each in (*changed, *selectors)]


class Patterns:
    """Follows entries through marked text. A tail is the longest end of the text that begins some pattern."""

    def __init__(self, entries: Iterable[str]) -> None:
        patterns = (pattern(form) for entry in entries for form in forms(entry))
        self.needs_boundary = {each: not each.endswith(MARK) for each in patterns}
        self.beginnings = {each[:end] for each in self.needs_boundary for end in range(1, len(each) + 1)}

    def suffixes(self, text: str) -> Iterator[str]:
        """Yields the ends of a text that begin a pattern, the longest first."""
        return (text[start:] for start in _marks(text) if text[start:] in self.beginnings)

    def tail(self, text: str) -> str:
        """Returns the longest of those, or nothing."""
        return next(self.suffixes(text), "")

    def ending(self, tail: str) -> list[str]:
        """Returns the patterns that a tail ends with."""
        return [suffix for suffix in self.suffixes(tail) if suffix in self.needs_boundary]

    def matches(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each complete match."""
        marks = _marks(text)
        for first, start in enumerate(marks):
            for end in marks[first + 1 :]:
                if text[start:end] not in self.beginnings:
                    break
                if self.needs_boundary.get(text[start:end]) or self.needs_boundary.get(text[start : end + 1]) is False:
                    yield start, end

    def is_complete_in(self, text: str) -> bool:
        """Tells whether a marked text has a complete match."""
        return any(self.matches(text))

    def found_in(self, text: str) -> set[str]:
        """Returns the patterns that a whole text holds. It is not marked."""
        whole = MARK + marked(text) + MARK
        return {whole[start:end] for start, end in self.matches(whole)}


def _marks(text: str) -> list[int]:
    return [match.start() for match in _MARKS.finditer(text)]
