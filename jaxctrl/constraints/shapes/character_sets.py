"""Sets of characters, as ranges of code points."""

import bisect
import functools
import re
import sys
from collections.abc import Iterator

import numpy as np
import regex

Bounds = tuple[int, ...]
"""By turns, the first code point of a range and the one after its last."""

END = sys.maxunicode + 1
EVERY: Bounds = (0, END)


def only(code: int) -> Bounds:
    """Returns the set of one character."""
    return code, code + 1


def holds(bounds: Bounds, code: int) -> bool:
    """Tells whether a character is in a set."""
    return bisect.bisect(bounds, code) % 2 == 1


def ranges(bounds: Bounds) -> Iterator[tuple[int, int]]:
    """Yields the first code point of each range, and the one after its last."""
    return zip(bounds[::2], bounds[1::2], strict=True)


def union(*sets: Bounds) -> Bounds:
    """Returns the characters that are in any of the sets."""
    bounds: list[int] = []
    for first, end in sorted(pair for each in sets for pair in ranges(each)):
        if bounds and first <= bounds[-1]:
            bounds[-1] = max(bounds[-1], end)
        else:
            bounds += [first, end]
    return tuple(bounds)


def inverse(bounds: Bounds) -> Bounds:
    """Returns all the other characters."""
    return tuple(sorted({*bounds} ^ {*EVERY}))


def intersection(*sets: Bounds) -> Bounds:
    """Returns the characters that are in all the sets."""
    return inverse(union(*map(inverse, sets)))


def matched_by(runs: "re.Pattern[str] | regex.Pattern[str]") -> Bounds:
    """Returns the characters of a class, given a pattern for a run of them."""
    return tuple(bound for run in runs.finditer(_every_character()) for bound in run.span())


@functools.cache
def _every_character() -> str:
    return np.arange(END, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
