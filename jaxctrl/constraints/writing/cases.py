"""Letter case. The model writes as it likes, and each letter is changed as it is printed, so no meaning is lost."""

import functools
from typing import Literal

import regex

from jaxctrl.constraints.matching import marked
from jaxctrl.constraints.shapes import character_sets
from jaxctrl.constraints.shapes.character_sets import Bounds

Case = Literal["lower", "upper"]

_OTHER_CASE = {"lower": r"[\p{Uppercase}\p{Lt}]+", "upper": r"[\p{Lowercase}\p{Lt}]+"}


class _Changes(dict[int, str]):
    """Changes a letter only where it stays one letter, and the same one to a ban."""

    def __init__(self, case: Case) -> None:
        self._case = case

    def __missing__(self, code: int) -> str:
        letter = chr(code)
        changed = letter.lower() if self._case == "lower" else letter.upper()
        self[code] = changed if len(changed) == 1 and marked(changed) == marked(letter) else letter
        return self[code]


_CHANGES = {"lower": _Changes("lower"), "upper": _Changes("upper")}


def in_case(text: str, case: Case | None) -> str:
    """Returns a text as it is printed. It keeps its length."""
    return text if case is None else text.translate(_CHANGES[case])


def has_case(text: str, case: Case) -> bool:
    """Tells whether a text has no letter of the other case."""
    return not regex.search(_OTHER_CASE[case], text)


@functools.cache
def characters_of(case: Case) -> Bounds:
    """Returns the characters that a text of this case may hold."""
    return character_sets.inverse(character_sets.matched_by(regex.compile(_OTHER_CASE[case])))
