"""What a word is, in any script.

Matching runs on marked text: case is folded, and every character that is no part of a word has a mark on each side.
So text can be marked a token at a time, and a whole word is a plain substring.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

MARK = "\ud800"

_MARKS = re.compile(MARK)
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
_END_OF_CASED = 0x1E950
_STRAY_BYTES = range(0xDC80, 0xDD00)


def is_unspaced(character: str) -> bool:
    """Chinese, Japanese, Thai, Lao, Burmese and Khmer show no boundaries, so each character counts as having them."""
    return bool(_UNSPACED.match(character))


@functools.cache
def is_in_word(character: str) -> bool:
    is_letter = character.isalnum() or character == "_" or unicodedata.category(character).startswith("M")
    return is_letter and not is_unspaced(character)


def is_stray(character: str) -> bool:
    """A byte of a character that tokens split, as `surrogateescape` writes it."""
    return ord(character) in _STRAY_BYTES


def folded(character: str) -> str:
    """One character still, and not an ASCII one unless it was."""
    choices = (character.casefold(), character.lower())
    return next((each for each in choices if len(each) == 1 and each.isascii() == character.isascii()), character)


class _Marked(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = folded(chr(code)) if is_in_word(chr(code)) else MARK + folded(chr(code)) + MARK
        return self[code]


_MARKED = _Marked()


def marked(text: str) -> str:
    return text.translate(_MARKED)


@functools.cache
def _other_cases() -> dict[str, list[str]]:
    others: dict[str, list[str]] = {}
    for character in map(chr, range(_END_OF_CASED)):
        if character.casefold() != character:
            others.setdefault(folded(character), []).append(character)
    return others


def in_every_case(characters: Iterable[str]) -> set[str]:
    return {each for base in map(folded, set(characters)) for each in (base, *_other_cases().get(base, ()))}


def beginnings_of_characters(characters: Iterable[str]) -> set[bytes]:
    return {code[:end] for code in map(str.encode, characters) for end in range(1, len(code))}


def pattern(entry: str) -> str:
    """The entry as marked text holds it, less the mark that must follow."""
    return MARK * (not is_unspaced(entry[0])) + marked(entry)


class Patterns:
    """Follows entries through marked text. A tail is the longest end of the text that begins some pattern."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.needs_boundary = {pattern(entry): not is_unspaced(entry[-1]) for entry in entries}
        self.beginnings = {each[:end] for each in self.needs_boundary for end in range(1, len(each) + 1)}

    def suffixes(self, text: str) -> Iterator[str]:
        """Those that begin a pattern, the longest first."""
        return (text[start:] for start in _marks(text) if text[start:] in self.beginnings)

    def tail(self, text: str) -> str:
        return next(self.suffixes(text), "")

    def ending(self, tail: str) -> list[str]:
        return [suffix for suffix in self.suffixes(tail) if suffix in self.needs_boundary]

    def is_complete_in(self, text: str) -> bool:
        marks = _marks(text)
        for first, start in enumerate(marks):
            for end in marks[first + 1 :]:
                if text[start:end] not in self.beginnings:
                    break
                if self.needs_boundary.get(text[start:end]) or self.needs_boundary.get(text[start : end + 1]) is False:
                    return True
        return False


def _marks(text: str) -> list[int]:
    return [match.start() for match in _MARKS.finditer(text)]
