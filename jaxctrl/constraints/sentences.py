"""Where a sentence ends. A full stop that could belong to an abbreviation, a number or an address ends none."""

import enum
from collections.abc import Hashable
from typing import NamedTuple

from jaxctrl.constraints.matching import is_in_word

ENDS = ".!?\u3002\uff01\uff1f\u061f\u0964"
CLOSERS = "\"')]*\u201d\u2019\u00bb\u300d"
ABBREVIATIONS = (
    "approx",
    "calif",
    "etc",
    "messrs",
    "mr",
    "mrs",
    "ms",
    "dr",
    "st",
    "vs",
    "www",
    "fig",
    "vol",
    "pp",
    "cf",
)
LETTERS = "".join(ABBREVIATIONS)
_LONGEST_TITLE = 4
"""A capitalised word of up to this many letters may be an abbreviation, as Rep, Sen and Sept are."""


class Ending(enum.Enum):
    """What a text ends with. It is `REVOKED` for the rest of a word which shows that the end before it was none."""

    SPACE = enum.auto()
    SURE = enum.auto()
    UNSURE = enum.auto()
    DOTTED = enum.auto()
    REVOKED = enum.auto()
    END = enum.auto()
    END_AND_SPACE = enum.auto()


class _Word(NamedTuple):
    """A word that a full stop would not end yet, or that begins an abbreviation."""

    length: int
    is_capitalised: bool
    beginning: str


def kind(character: str) -> Hashable:
    """Returns all that `after` cares about in a character."""
    marks = character in ENDS, character in CLOSERS, character == ".", character in "'\u2019"
    return marks, character.isdigit(), character.isupper(), character.islower()


def is_end(state: Hashable) -> bool:
    """Tells whether a text in this state ends with a whole sentence."""
    return state in (Ending.END, Ending.END_AND_SPACE)


def after(state: Hashable, character: str) -> Hashable:
    """Returns the state after one more character."""
    if character.isspace():
        return Ending.END_AND_SPACE if is_end(state) else Ending.SPACE
    if state == Ending.END and character in CLOSERS:
        return state
    if character in ENDS and character != ".":
        return Ending.END
    if state in (Ending.DOTTED, Ending.REVOKED):
        return state
    if state == Ending.END and (character == "." or is_in_word(character)):
        return Ending.REVOKED
    if state == Ending.END_AND_SPACE and (character == "." or character.islower()):
        return Ending.REVOKED
    if character == ".":
        return Ending.END if _is_sure(state) else Ending.DOTTED
    if character.isdigit() or not is_in_word(character):
        return Ending.UNSURE if character.isdigit() or character in ",;:-" else Ending.SURE
    if state == Ending.SURE:
        return state
    word = state if isinstance(state, _Word) else _Word(0, character.isupper(), "")
    spelt = word.beginning + character.lower()
    begins_one = len(spelt) > word.length and any(each.startswith(spelt) for each in ABBREVIATIONS)
    word = _Word(word.length + 1, word.is_capitalised, spelt if begins_one else "")
    return Ending.SURE if _is_sure(word) and not begins_one else word


def _is_sure(state: Hashable) -> bool:
    if not isinstance(state, _Word):
        return state == Ending.SURE
    return state.length > (_LONGEST_TITLE if state.is_capitalised else 1) and state.beginning not in ABBREVIATIONS
