"""Lets a reader of characters read the bytes that tokens split them into."""

import bisect
import functools
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool

from jaxctrl.constraints.readers import FIXED, UNKNOWN, Facts, Read, Reader, Unknown
from jaxctrl.constraints.shapes.character_sets import END, Bounds
from jaxctrl.constraints.vocabulary import beginnings_of_characters, is_stray

# UTF-8 treats the bytes of each of these ranges alike.
_RANGES = (0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5)
_LEAD_THAT_NEEDS = {1: b"\xc2", 2: b"\xe1", 3: b"\xf1"}
_SECOND_BYTES = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}
_FIRST_WIDE = 0x80

Sets = frozenset[Bounds] | None


class _State(NamedTuple):
    """The inner reader's state, the bytes of an unfinished character, and whether that was read as unknown already."""

    inner: Hashable
    begun: bytes = b""
    is_read: bool = False


class Group(NamedTuple):
    """Some symbols that do the same at a state, and one character that stands for them."""

    character: str
    symbols: list[int]


class ByteReader:
    """Reads a vocabulary's characters, and the strays among them.

    Args:
        inner: Reads whole characters.
        is_strict: A text must be valid UTF-8, since one bad byte can spoil the characters around it.
        characters: Those of the vocabulary.

    Attributes:
        alphabet: One character of each kind that the reader tells apart, and last `FIXED`. Its place is its symbol.
        symbols: That of each of the characters.
    """

    def __init__(self, inner: Reader, is_strict: bool, characters: Sequence[str]) -> None:
        self._inner = inner
        self._is_strict = is_strict
        self.start = _State(inner.start)
        cases = inner.letters + inner.letters.upper() + inner.letters.lower()
        self._known = set(cases + unicodedata.normalize("NFC", cases))
        self._beginnings = beginnings_of_characters(self._known)

        sets = list(inner.all_sets)
        codes = np.array(list(map(ord, characters)))
        is_member = np.array([np.searchsorted(bounds, codes, "right") % 2 for bounds in sets], bool)
        is_member = is_member.reshape(len(sets), len(codes)) & ~np.array(list(map(is_stray, characters)))[None]
        firsts: dict[Hashable, int] = {}
        places = [firsts.setdefault(kind, place) for place, kind in enumerate(self._kinds(characters, is_member))]
        standing, self.symbols = np.unique(places, return_inverse=True)
        self.alphabet = [*(characters[place] for place in standing), FIXED]

        self._members = {
            bounds: np.flatnonzero(row[standing]).tolist() for bounds, row in zip(sets, is_member, strict=True)
        }
        self._strays = [symbol for symbol, character in enumerate(self.alphabet) if is_stray(character)]
        self._kind = functools.cache(inner.kind)
        self._groups = functools.cache(self._new_groups)
        self._after_byte = functools.cache(self._new_after_byte)

    def groups(self, state: _State) -> list[Group]:
        """Returns the symbols that may come next. Reading each group once is enough."""
        return self._groups(self._sets(state), state.begun, state.is_read)

    def read(self, state: _State, character: str) -> Read:
        """Reads a character or a stray byte."""
        if not state.begun and not is_stray(character):
            return self._passed(state.inner, character, b"")
        outcome = self._after_byte(self._sets(state), state.begun, state.is_read, character)
        if outcome is None:
            return None if self._is_strict else self._after_bad_byte(state, character)
        passed, begun, is_read, _ = outcome
        return self._passed(state.inner, passed, begun) if passed else (_State(state.inner, begun, is_read), 0)

    def facts(self, state: _State) -> Facts:
        """Says what holds at a state. A strict text cannot end inside a character."""
        facts = self._inner.facts(state.inner)
        if state.begun and self._is_strict and not facts.is_final:
            return Facts(ends_in_banned_word=facts.ends_in_banned_word, is_in_character=True)
        return facts

    def _sets(self, state: _State) -> Sets:
        return None if state.is_read else self._inner.sets(state.inner)

    def _kinds(self, characters: Sequence[str], is_member: Bool[np.ndarray, "sets characters"]) -> Iterator[Hashable]:
        known_bytes = set("".join(self._known).encode())
        has_wide_edges = any(_FIRST_WIDE < bound < END for bounds in self._inner.all_sets for bound in bounds)
        for character, members in zip(characters, np.packbits(is_member, axis=0).T, strict=True):
            byte = ord(character) & 0xFF
            if not is_stray(character):
                yield members.tobytes(), self._inner.kind(character)
            elif has_wide_edges or byte in known_bytes:
                yield character
            else:
                yield bisect.bisect(_RANGES, byte)

    def _new_groups(self, sets: Sets, begun: bytes, is_read: bool) -> list[Group]:
        if not self._is_strict or (sets is None and not begun):
            return [Group(character, [symbol]) for symbol, character in enumerate(self.alphabet)]
        by_effect = defaultdict[Hashable, list[int]](list)
        if not begun:
            by_effect[FIXED].append(len(self.alphabet) - 1)
            memberships = defaultdict[int, list[Bounds]](list)
            for bounds in sets or ():
                for symbol in self._members.get(bounds, ()):
                    memberships[symbol].append(bounds)
            for symbol, holding in sorted(memberships.items()):
                by_effect[frozenset(holding), self._kind(self.alphabet[symbol])].append(symbol)
        if begun or any(bounds[-1] > _FIRST_WIDE and bounds[0] < END for bounds in sets or ()):
            for symbol in self._strays:
                if outcome := self._after_byte(sets, begun, is_read, self.alphabet[symbol]):
                    by_effect[outcome].append(symbol)
        return [Group(self.alphabet[symbols[0]], symbols) for symbols in by_effect.values()]

    def _new_after_byte(
        self, sets: Sets, begun: bytes, is_read: bool, character: str
    ) -> tuple[str, bytes, bool, frozenset[Bounds]] | None:
        """Returns any character to pass on, the next `begun` and `is_read`, and the sets that hold that character.

        A character is passed on as soon as its other bytes cannot matter. None means that it cannot be finished.
        """
        begun += character.encode(errors="surrogateescape") if is_stray(character) else b"\xff"
        if (span := _span(begun)) is None:
            return None
        first, last, is_whole = span
        rest = b"" if is_whole else _like(begun)
        if is_read:
            return "", rest, bool(rest), frozenset()
        if is_whole and chr(first) in self._known:
            return chr(first), b"", False, frozenset()
        if begun in self._beginnings or any(
            bisect.bisect(each, first) != bisect.bisect(each, last) for each in sets or ()
        ):
            return "", begun, False, frozenset()
        holding = frozenset(bounds for bounds in sets or () if bisect.bisect(bounds, first) % 2)
        return (Unknown(first), rest, bool(rest), holding) if holding or sets is None else None

    def _passed(self, inner: Hashable, character: str, rest: bytes) -> Read:
        read = self._inner.read(inner, character)
        return read and (_State(read[0], rest, bool(rest)), read[1])

    def _after_bad_byte(self, state: _State, character: str) -> Read:
        read = self._passed(state.inner, UNKNOWN, b"")
        return self.read(cast(_State, read[0]), character) if read and state.begun else read


@functools.lru_cache(maxsize=2**16)
def _span(begun: bytes) -> tuple[int, int, bool] | None:
    """Returns the first and the last character that begin with these bytes, and whether they are a whole one."""
    missing = _length(begun[0]) - len(begun)
    ends = []
    for second, later in zip(_SECOND_BYTES.get(begun[0], (0x80, 0xBF)), (0x80, 0xBF), strict=True):
        padding = [second if len(begun) == 1 else later, later, later][:missing]
        try:
            ends.append(ord((begun + bytes(padding)).decode()))
        except UnicodeDecodeError:
            return None
    return ends[0], ends[1], not missing


def _length(lead: int) -> int:
    return 2 + bisect.bisect((0xE0, 0xF0), lead)


def _like(begun: bytes) -> bytes:
    """Returns one beginning for all that the same bytes can finish."""
    if len(begun) == 1 and begun[0] in _SECOND_BYTES:
        return begun
    return _LEAD_THAT_NEEDS[_length(begun[0]) - len(begun)]
