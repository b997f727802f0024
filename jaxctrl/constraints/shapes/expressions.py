"""Regular expressions over characters. Their derivatives (Brzozowski 1964) are the states of an automaton."""

import bisect
import dataclasses
import enum
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from jaxctrl.errors import require

TOO_LARGE = "The shape is too large. Lower its counts and lengths, leave out some parts, or require and ban less."

_MOST_STEPS = 3_000_000

Bounds = tuple[int, ...]
"""A set of characters: by turns, the first code point of a range and the one after its last."""


class _Kind(enum.Enum):
    EMPTY, CHARACTERS, SEQUENCE, EITHER, BOTH, REPEAT = range(6)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """Those that are built alike are one object, so they compare and hash at once.

    `numbers` are the bounds of some characters, or the least and the most of a repeat.
    """

    kind: _Kind
    parts: Any
    numbers: Any
    matches_empty: bool


_MADE = weakref.WeakValueDictionary[Any, Expression]()


def _made(kind: _Kind, parts: Any = (), numbers: Any = (), *, matches_empty: bool) -> Expression:
    return _MADE.setdefault((kind, parts, numbers), Expression(kind, parts, numbers, matches_empty))


EMPTY = _made(_Kind.EMPTY, matches_empty=True)
NOTHING = _made(_Kind.EITHER, frozenset(), matches_empty=False)


def characters(bounds: Bounds) -> Expression:
    return _made(_Kind.CHARACTERS, (), bounds, matches_empty=False) if bounds else NOTHING


def between(first: str, last: str) -> Expression:
    return characters((ord(first), ord(last) + 1)) if first <= last else NOTHING


def literal(text: str) -> Expression:
    return sequence(*(between(character, character) for character in text))


def sequence(*parts: Expression) -> Expression:
    def joined(rest: Expression, first: Expression) -> Expression:
        if first is EMPTY or rest is EMPTY:
            return rest if first is EMPTY else first
        return _made(_Kind.SEQUENCE, (first, rest), matches_empty=first.matches_empty and rest.matches_empty)

    return NOTHING if NOTHING in parts else functools.reduce(joined, reversed(parts), EMPTY)


def either(*options: Expression) -> Expression:
    parts = _flattened(_Kind.EITHER, options)
    if len(parts) == 1:
        return next(iter(parts))
    return _made(_Kind.EITHER, parts, matches_empty=any(part.matches_empty for part in parts))


def both(*conditions: Expression) -> Expression:
    parts = _flattened(_Kind.BOTH, conditions)
    matches_empty = all(part.matches_empty for part in parts)
    if NOTHING in parts or EMPTY in parts:
        return EMPTY if matches_empty else NOTHING
    return next(iter(parts)) if len(parts) == 1 else _made(_Kind.BOTH, parts, matches_empty=matches_empty)


def repeat(part: Expression, least: int = 0, most: int | None = None) -> Expression:
    if most is not None and least > most:
        return NOTHING
    if most == 0 or part is EMPTY or part is NOTHING:
        return NOTHING if part is NOTHING and least else EMPTY
    least *= not part.matches_empty
    return part if least == most == 1 else _made(_Kind.REPEAT, (part,), (least, most), matches_empty=not least)


def optional(part: Expression) -> Expression:
    return either(part, EMPTY)


def _flattened(kind: _Kind, parts: Iterable[Expression]) -> frozenset[Expression]:
    return frozenset(inner for part in parts for inner in (part.parts if part.kind == kind else (part,)))


ANY_CHARACTER = characters((0, sys.maxunicode + 1))


def holds(bounds: Bounds, character: str) -> bool:
    return bisect.bisect(bounds, ord(character)) % 2 == 1


def sets_in(expression: Expression) -> set[Bounds]:
    seen = {expression}
    pending = [expression]
    while pending:
        fresh = set(pending.pop().parts) - seen
        seen |= fresh
        pending += fresh
    return {each.numbers for each in seen if each.kind == _Kind.CHARACTERS}


def respelt(expression: Expression, spelling: Callable[[Bounds], Expression]) -> Expression:
    """With each set of characters replaced."""

    @functools.cache
    def of(part: Expression) -> Expression:
        match part.kind:
            case _Kind.CHARACTERS:
                return spelling(part.numbers)
            case _Kind.REPEAT:
                return repeat(of(part.parts[0]), *part.numbers)
            case _Kind.EITHER | _Kind.BOTH:
                return (either if part.kind == _Kind.EITHER else both)(*map(of, part.parts))
        firsts = []
        while part.kind == _Kind.SEQUENCE:  # A long text would be too deep for recursion.
            first, part = part.parts
            firsts.append(of(first))
        return sequence(*firsts, of(part)) if firsts else EMPTY

    return of(expression)


class Derivatives:
    """What may follow a character, which `is_in` a set or not. Past a limit of work, it refuses."""

    def __init__(self, is_in: Callable[[Bounds, str], bool] = holds) -> None:
        self._is_in = is_in
        self._known: dict[tuple[Expression, str], Expression] = {}
        self._steps = 0

    def after(self, expression: Expression, character: str) -> Expression:
        self._steps += 1
        if (known := self._known.get((expression, character))) is None:
            require(self._steps <= _MOST_STEPS, TOO_LARGE)
            known = self._known[expression, character] = self._derived(expression, character)
        return known

    def _derived(self, expression: Expression, character: str) -> Expression:
        match expression.kind:
            case _Kind.CHARACTERS:
                return EMPTY if self._is_in(expression.numbers, character) else NOTHING
            case _Kind.SEQUENCE:
                first, rest = expression.parts
                within = sequence(self.after(first, character), rest)
                return either(within, self.after(rest, character)) if first.matches_empty else within
            case _Kind.EITHER | _Kind.BOTH:
                parts = [self.after(part, character) for part in expression.parts]
                self._steps += sum(len(part.parts) for part in parts)
                return (either if expression.kind == _Kind.EITHER else both)(*parts)
            case _Kind.REPEAT:
                (part,) = expression.parts
                least, most = expression.numbers
                return sequence(self.after(part, character), repeat(part, max(least - 1, 0), most and most - 1))
        return NOTHING
