"""JSON's strings and numbers, as expressions."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from jaxctrl.constraints.shapes.expressions import (
    EMPTY,
    Bounds,
    Expression,
    between,
    both,
    characters,
    either,
    holds,
    literal,
    repeat,
    respelt,
    sequence,
)

OPENING = "\ud803"
"""The quote that opens a string which is a value, and not a key."""

ESCAPES = {'"': '"', "\\": "\\", "n": "\n", "t": "\t", "r": "\r"}
"""What each stands for after a backslash."""

_UNESCAPED = characters((0x20, 0x22, 0x23, 0x5C, 0x5D, 0x110000))
_WHOLE_DIGITS = 19
_EXACT_DIGITS = 15
_MOST_DECIMALS = 6

_YEAR = "[12][0-9]{3}"
_HOUR = "([01][0-9]|2[0-3])"
_LABEL = "[a-z0-9]+(-[a-z0-9]+)*"
_LEAP_YEAR = "[12][0-9](0[48]|[2468][048]|[13579][26])|2000"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = f"({_YEAR}-({_DAY})|({_LEAP_YEAR})-02-29)"
_TIME = f"{_HOUR}:[0-5][0-9]:[0-5][0-9](Z|[+-]{_HOUR}:[0-5][0-9])"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"({_LABEL}\.)+[a-z]{{2,6}}"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "email": rf"[A-Za-z0-9]+([._+-][A-Za-z0-9]+)*@{_HOST}",
    "hostname": r"([a-z0-9]{1,24}\.){1,3}[a-z]{2,6}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "uri": rf"https?://{_HOST}(/[A-Za-z0-9._~-]*)*",
    "uuid": "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
}
"""For each, a pattern of some of its texts."""


def quoted(text: Expression, opening: str = OPENING) -> Expression:
    return sequence(literal(opening), respelt(text, _escaped), literal('"'))


def _escaped(bounds: Bounds) -> Expression:
    escapes = [literal(f"\\{letter}") for letter, character in ESCAPES.items() if holds(bounds, character)]
    is_plain = len(bounds) == 2 and bounds[1] - bounds[0] == 1 and holds(_UNESCAPED.numbers, chr(bounds[0]))
    return either(characters(bounds) if is_plain else both(characters(bounds), _UNESCAPED), *escapes)


def key(name: Expression) -> Expression:
    return sequence(quoted(name, '"'), literal(": "))


def constant(value: Any) -> Expression:
    if isinstance(value, str):
        return quoted(literal(value))
    if isinstance(value, dict):
        return _listed("{}", [sequence(key(literal(name)), constant(each)) for name, each in value.items()])
    return _listed("[]", list(map(constant, value))) if isinstance(value, list) else literal(json.dumps(value))


def _listed(brackets: str, items: list[Expression]) -> Expression:
    parted = [part for item in items for part in (literal(", "), item)][1:]
    return sequence(literal(brackets[0]), *parted, literal(brackets[1]))


class Limit(NamedTuple):
    value: float
    is_exclusive: bool

    def lowest_above(self, scale: int) -> int:
        """In units of 1 / scale. A whole number is compared with the float itself, and any other with its digits."""
        scaled = Fraction(self.value) if scale == 1 else Fraction(str(self.value)) * scale
        return math.floor(scaled) + 1 if self.is_exclusive else math.ceil(scaled)


def extremes(lower: list[Limit], upper: list[Limit], decimals: int = 0) -> tuple[int, int]:
    """The least and the most that may be written, in units of the last decimal."""
    largest = 10 ** (_EXACT_DIGITS - _MOST_DECIMALS + decimals if decimals else _WHOLE_DIGITS) - 1
    least = max([-largest, *(limit.lowest_above(10**decimals) for limit in lower)])
    return least, -max([-largest, *(Limit(-value, is_open).lowest_above(10**decimals) for value, is_open in upper)])


def numbers(lower: list[Limit], upper: list[Limit], are_whole: bool) -> Expression:
    """One with decimals has so few digits that reading it as a float carries it over no limit."""
    options: list[Expression] = []
    for decimals in range(1 if are_whole else _MOST_DECIMALS + 1):
        least, most = extremes(lower, upper, decimals)
        options += _unsigned(max(least, 0), most, decimals)
        options += (sequence(literal("-"), each) for each in _unsigned(max(-most, 1), -least, decimals))
    return either(*options)


def _unsigned(least: int, most: int, decimals: int) -> Iterator[Expression]:
    def spelt(number: int) -> str:
        digits = str(number).zfill(decimals + 1)
        return f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits

    while least <= most:
        last_as_long = min(most, 10 ** max(len(str(least)), decimals + 1) - 1)
        yield _from_to(spelt(least), spelt(last_as_long))
        least = last_as_long + 1


def _from_to(low: str, high: str) -> Expression:
    """They are equally long, with any point at the same place."""
    if low == high:
        return literal(low) if low else EMPTY
    if low[0] == high[0]:
        return sequence(literal(low[0]), _from_to(low[1:], high[1:]))
    zeros, nines = ("".join(each if each == "." else digit for each in low[1:]) for digit in "09")
    first = ord(low[0])
    last = ord(high[0])
    edges = []
    if low[1:] != zeros:
        edges = [_from_to(low, low[0] + nines)]
        first = first + 1
    if high[1:] != nines:
        edges = [*edges, _from_to(high[0] + zeros, high)]
        last = last - 1
    whole, *decimals = (repeat(between("0", "9"), len(run), len(run)) for run in zeros.split("."))
    rest = sequence(whole, literal("." * len(decimals)), *decimals)
    return either(*edges, sequence(between(chr(first), chr(last)), rest))
