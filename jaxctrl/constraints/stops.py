"""Stop texts. They match as entries do, but only a single space between other characters stands for any whitespace."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from jaxctrl.constraints.matching import ABSORBED, fold, forms, is_letter

_ANY_SPACE = "\ud803"

Begun = tuple[tuple[str, int, Any], ...]
"""For each stop that the text ends with a beginning of: the stop, how much of it, and a note made where it began."""


class Stops:
    """Follows some stop texts through a text."""

    def __init__(self, stops: Iterable[str]) -> None:
        spaced = (re.sub(r"(?<=\S) (?=\S)", _ANY_SPACE, form) for stop in stops for form in forms(stop))
        self.patterns = list(
            dict.fromkeys("".join(map(_units, stop)).replace("i" + ABSORBED["i"], "i") for stop in spaced)
        )

    def read(self, begun: Begun, after_letter: bool, character: str, note: Hashable) -> tuple[Begun, bool, list[Any]]:
        """Returns what is then begun, whether the text ends in a letter, and the notes of the complete stops."""
        for unit in _units(character):
            if not is_letter(unit) and (ended := self.pending(begun)):
                return (), False, ended
            fresh = [(stop, 0, note) for stop in self.patterns if not (after_letter and is_letter(stop[0]))]
            moved = ((stop, _advanced(stop, place, unit), own) for stop, place, own in (*begun, *fresh))
            begun = tuple(dict.fromkeys(each for each in moved if each[1]))
            after_letter = is_letter(unit)
            if not after_letter and (ended := self.pending(begun)):
                return (), False, ended
        return begun, after_letter, []

    @staticmethod
    def pending(begun: Begun) -> list[Any]:
        """Returns the notes of the stops that the end of the text would complete."""
        return [note for stop, place, note in begun if place == len(stop)]

    def before_first(self, text: str) -> str | None:
        """Returns the text before the first stop to be complete, or None if it has none."""
        begun: Begun = ()
        after_letter = False
        starts: list[int] = []
        for index, character in enumerate(text if self.patterns else ""):
            begun, after_letter, starts = self.read(begun, after_letter, character, index)
            if starts:
                break
        return next((text[:start] for start in starts or self.pending(begun)), None)


def _units(character: str) -> str:
    return character if character.isspace() else fold(character)


def _advanced(stop: str, place: int, unit: str) -> int:
    """Returns how much of the stop is matched after one more character, or 0."""
    expected = stop[place : place + 1]
    last = stop[:place][-1:]
    if expected == unit or (expected == _ANY_SPACE and unit.isspace()):
        return place + 1
    return place if (last == _ANY_SPACE and unit.isspace()) or (last, unit) == ("i", ABSORBED["i"]) else 0
