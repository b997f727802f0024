"""Lets a reader of characters read the bytes that tokens split them into."""

import bisect
import codecs
import unicodedata
from collections.abc import Hashable
from typing import Any

from jaxctrl.constraints.readers import UNKNOWN, Facts, Reader
from jaxctrl.constraints.vocabulary import beginnings_of_characters, is_stray

# UTF-8 treats the bytes of each of these ranges alike.
_RANGES = (0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5)
_LEAD_THAT_NEEDS = {1: b"\xc2", 2: b"\xe1", 3: b"\xf1"}


class ByteReader:
    """A state is the inner reader's, the bytes of an unfinished character, and whether it was read as unknown already.

    If it `is_strict`, a text must be valid UTF-8, since one bad byte can spoil the characters around it.
    """

    def __init__(self, inner: Reader, is_strict: bool) -> None:
        self.inner = inner
        self.is_strict = is_strict
        self.letters = inner.letters
        self.start: Hashable = (inner.start, b"", False)
        cases = inner.letters + inner.letters.upper() + inner.letters.lower()
        self._known = set(cases + unicodedata.normalize("NFC", cases))
        self._beginnings = beginnings_of_characters(self._known)
        self._known_bytes = set("".join(self._known).encode())

    def kind(self, character: str) -> Hashable:
        if not is_stray(character):
            return self.inner.kind(character)
        byte = ord(character) & 0xFF
        return character if byte in self._known_bytes else bisect.bisect(_RANGES, byte)

    def read(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        inner, begun, is_read = state
        if not begun and not is_stray(character):
            return self._passed(inner, character, b"")
        begun += character.encode(errors="surrogateescape") if is_stray(character) else b"\xff"
        try:
            whole = codecs.getincrementaldecoder("utf-8")().decode(begun)
            # Python lets the first two bytes of a surrogate pass.
            if begun[:1] == b"\xed" and begun[1:2] >= b"\xa0":
                raise ValueError
        except ValueError:
            return None if self.is_strict else self._after_bad_byte(state, character)
        if not is_read and (whole in self._known or begun in self._beginnings):
            return self._passed(inner, whole, b"") if whole else ((inner, begun, False), 0)
        rest = b"" if whole else _like(begun)
        return ((inner, rest, bool(rest)), 0) if is_read else self._passed(inner, UNKNOWN, rest)

    def facts(self, state: Any) -> Facts:
        facts = self.inner.facts(state[0])
        return (
            Facts(is_wary=facts.is_wary, is_in_character=True)
            if state[1] and self.is_strict and not facts.is_final
            else facts
        )

    def _passed(self, inner: Hashable, character: str, rest: bytes) -> tuple[Hashable, int] | None:
        read = self.inner.read(inner, character)
        return read and ((read[0], rest, bool(rest)), read[1])

    def _after_bad_byte(self, state: Any, character: str) -> tuple[Hashable, int] | None:
        read = self._passed(state[0], UNKNOWN, b"")
        return self.read(read[0], character) if read and state[1] else read


def _like(begun: bytes) -> bytes:
    """One beginning for all that the same bytes can finish."""
    if begun in (b"\xe0", b"\xed", b"\xf0", b"\xf4"):
        return begun
    return _LEAD_THAT_NEEDS[2 + (begun[0] >= 0xE0) + (begun[0] >= 0xF0) - len(begun)]
