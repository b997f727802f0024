"""JSON's numbers within limits, as expressions."""

import functools
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from jaxctrl.constraints.shapes.expressions import (
    EMPTY,
    NOTHING,
    Expression,
    between,
    either,
    literal,
    optional,
    repeat,
    sequence,
)

MOST_DECIMALS = 20

_MOST_DIGITS = 19
_LARGEST_EXPONENT = 99
_DIGIT = between("0", "9")
_LARGEST = Fraction(10) ** (_LARGEST_EXPONENT + 1)


class Limit(NamedTuple):
    """A lower or an upper limit."""

    value: float
    is_exclusive: bool

    def turned(self) -> "Limit":
        """Returns the limit for the number with the other sign."""
        return Limit(-self.value, self.is_exclusive)

    def least_integer(self) -> int:
        """Returns the least whole number above it."""
        return math.floor(self.value) + 1 if self.is_exclusive else math.ceil(self.value)

    def least_decimal(self) -> Fraction:
        """Returns the least number that is still above it when it has been read as a float."""
        nearest = float(max(min(self.value, 1e300), -1e300))
        if nearest < self.value or (nearest == self.value and self.is_exclusive):
            nearest = math.nextafter(nearest, math.inf)
        return Fraction(repr(nearest))


def whole_range(lower: Sequence[Limit], upper: Sequence[Limit]) -> tuple[int, int]:
    """Returns the least and the most whole number that may be written."""
    largest = 10**_MOST_DIGITS - 1
    least = max([-largest, *(limit.least_integer() for limit in lower)])
    most = min([largest, *(-limit.turned().least_integer() for limit in upper)])
    return least, most


def numbers(lower: Sequence[Limit], upper: Sequence[Limit], decimals: int = MOST_DECIMALS) -> Expression:
    """Matches the numbers within the limits, with up to so many decimals. With all of them, it takes exponents too."""
    least, most = whole_range(lower, upper)
    positive = [_whole(max(least, 0), most)]
    negative = [_whole(max(-most, 1), -least)]
    if decimals:
        low = max([-_LARGEST, *(limit.least_decimal() for limit in lower)])
        high = min([_LARGEST, *(-limit.turned().least_decimal() for limit in upper)])
        positive.append(_with_point(max(low, Fraction(0)), high, decimals))
        negative.append(_with_point(max(-high, Fraction(1, 10**decimals)), -low, decimals))
        if decimals == MOST_DECIMALS:
            positive.append(_with_exponent(low, high))
            negative.append(_with_exponent(-high, -low))
    return either(*positive, sequence(literal("-"), either(*negative)))


def digits_between(low: str, high: str, may_stop: bool = False) -> Expression:
    """Matches the texts from `low` to `high`. They are equally long, and have any other marks at the same places.

    If it `may_stop`, the digits are decimals, whose last zeros may be left out.
    """
    if not low:
        return EMPTY
    zeros = re.sub("[0-9]", "0", low[1:])
    nines = zeros.replace("0", "9")

    def then(first: str, last: str, least: str, most: str) -> Expression:
        if first > last:
            return NOTHING
        rest = digits_between(least, most, may_stop)
        return sequence(between(first, last), optional(rest) if may_stop and least == zeros else rest)

    if low[0] == high[0]:
        return then(low[0], high[0], low[1:], high[1:])
    first = low[0]
    last = high[0]
    edges = []
    if low[1:] != zeros:
        edges.append(then(first, first, low[1:], nines))
        first = chr(ord(first) + 1)
    if high[1:] != nines:
        edges.append(then(last, last, zeros, high[1:]))
        last = chr(ord(last) - 1)
    return either(*edges, then(first, last, zeros, nines))


@functools.lru_cache(maxsize=256)
def _whole(least: int, most: int) -> Expression:
    options = []
    while least <= most:
        last_as_long = min(most, 10 ** len(str(least)) - 1)
        options.append(digits_between(str(least), str(last_as_long)))
        least = last_as_long + 1
    return either(*options)


@functools.lru_cache(maxsize=256)
def _with_point(low: Fraction, high: Fraction, decimals: int) -> Expression:
    scale = 10**decimals
    least = math.ceil(low * scale)
    most = min(math.floor(high * scale), 10**_MOST_DIGITS * scale - 1)
    if least > most:
        return NOTHING

    def part(first: int, last: int, low_decimals: int, high_decimals: int) -> Expression:
        after = digits_between(f"{low_decimals:0{decimals}}", f"{high_decimals:0{decimals}}", may_stop=True)
        return sequence(_whole(first, last), literal("."), after)

    first, low_decimals = divmod(least, scale)
    last, high_decimals = divmod(most, scale)
    if first == last:
        return part(first, last, low_decimals, high_decimals)
    return either(
        part(first, first, low_decimals, scale - 1),
        part(first + 1, last - 1, 0, scale - 1),
        part(last, last, 0, high_decimals),
    )


@functools.lru_cache(maxsize=256)
def _with_exponent(low: Fraction, high: Fraction) -> Expression:
    """Matches such as 6.02e23, for each power of ten of which all is within the limits."""
    ten = Fraction(10)
    powers = range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)
    fitting = [power for power in powers if low <= ten**power and ten ** (power + 1) <= high]
    if not fitting:
        return NOTHING

    def exponents(least: int, most: int) -> Expression:
        return either(_whole(least, most), digits_between(f"{least:02}", f"{most:02}")) if least <= most else NOTHING

    up = sequence(optional(literal("+")), exponents(max(fitting[0], 0), fitting[-1]))
    down = sequence(literal("-"), exponents(max(-fitting[-1], 1), -fitting[0]))
    decimals = optional(sequence(literal("."), repeat(_DIGIT, 1, MOST_DECIMALS)))
    return sequence(between("1", "9"), decimals, either(literal("e"), literal("E")), either(up, down))
