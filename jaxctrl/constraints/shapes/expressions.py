"""Regular expressions over characters, with intersection and complement."""

import dataclasses
import enum
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable

from jaxctrl.constraints.shapes.character_sets import END, EVERY, Bounds, only

QUOTE = END
"""Stands for the quotes around a JSON string. No set of characters has it, so a string can hold a plain one."""


class Kind(enum.Enum):
    """What an expression does with its parts."""

    EMPTY = enum.auto()
    CHARACTERS = enum.auto()
    SEQUENCE = enum.auto()
    EITHER = enum.auto()
    BOTH = enum.auto()
    OTHER_THAN = enum.auto()
    REPEAT = enum.auto()
    LIMITED = enum.auto()


@dataclasses.dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Expression:
    """A set of texts. Those that are built alike are one object, so they compare and hash at once.

    Attributes:
        bounds: Of some characters.
        least: Of a repeat.
        most: Of a repeat, or of a limited part.
    """

    kind: Kind
    parts: Collection["Expression"]
    matches_empty: bool
    bounds: Bounds
    least: int
    most: int | None


_MADE = weakref.WeakValueDictionary[Hashable, Expression]()


def _made(
    kind: Kind,
    parts: tuple[Expression, ...] | frozenset[Expression],
    matches_empty: bool,
    bounds: Bounds = (),
    least: int = 0,
    most: int | None = None,
) -> Expression:
    key = (kind, parts, bounds, least, most)
    return _MADE.get(key) or _MADE.setdefault(key, Expression(kind, parts, matches_empty, bounds, least, most))


EMPTY = _made(Kind.EMPTY, (), matches_empty=True)
NOTHING = _made(Kind.EITHER, frozenset(), matches_empty=False)


def characters(bounds: Bounds) -> Expression:
    """Matches any one character of a set."""
    return _made(Kind.CHARACTERS, (), matches_empty=False, bounds=bounds) if bounds else NOTHING


def between(first: str, last: str) -> Expression:
    """Matches any one character from `first` to `last`."""
    return characters((ord(first), ord(last) + 1)) if first <= last else NOTHING


def spelt(codes: Iterable[int]) -> Expression:
    """Matches these code points in turn."""
    return sequence(*(characters(only(code)) for code in codes))


def literal(text: str) -> Expression:
    """Matches one text."""
    return spelt(map(ord, text))


def any_of(texts: Collection[tuple[int, ...]]) -> Expression:
    """Matches any of many texts. They share their beginnings, so that reading one costs no more than its length."""
    if len(texts) < 2:
        return either(*map(spelt, texts))
    pairs = zip(min(texts), max(texts), strict=False)
    common = [code for code, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    by_next = defaultdict[tuple[int, ...], set[tuple[int, ...]]](set)
    for text in texts:
        rest = text[len(common) :]
        by_next[rest[:1]].add(rest)
    return sequence(spelt(common), either(*map(any_of, by_next.values())))


def sequence(*parts: Expression) -> Expression:
    """Matches the parts in turn."""
    if NOTHING in parts:
        return NOTHING
    rest = EMPTY
    for first in reversed(parts):
        if rest is EMPTY:
            rest = first
        elif first is not EMPTY:
            rest = _made(Kind.SEQUENCE, (first, rest), first.matches_empty and rest.matches_empty)
    return rest


def either(*options: Expression) -> Expression:
    """Matches what any of the options does."""
    parts = _flattened(Kind.EITHER, options)
    if len(parts) == 1:
        return next(iter(parts))
    return _made(Kind.EITHER, parts, any(part.matches_empty for part in parts))


def both(*conditions: Expression) -> Expression:
    """Matches what all the conditions do."""
    parts = _flattened(Kind.BOTH, conditions) - {_ANYTHING} or frozenset([_ANYTHING])
    matches_empty = all(part.matches_empty for part in parts)
    if NOTHING in parts or EMPTY in parts:
        return EMPTY if matches_empty else NOTHING
    return next(iter(parts)) if len(parts) == 1 else _made(Kind.BOTH, parts, matches_empty)


def other_than(part: Expression) -> Expression:
    """Matches all that the part does not. It is for use in `both`, beside a condition that says what a text is."""
    return _made(Kind.OTHER_THAN, (part,), not part.matches_empty)


def repeat(part: Expression, least: int = 0, most: int | None = None) -> Expression:
    """Matches the part from `least` to `most` times."""
    if most is not None and least > most:
        return NOTHING
    if most == 0 or part is EMPTY or part is NOTHING:
        return NOTHING if part is NOTHING and least else EMPTY
    if part.matches_empty:
        least = 0
    return part if least == most == 1 else _made(Kind.REPEAT, (part,), not least, least=least, most=most)


def optional(part: Expression) -> Expression:
    """Matches the part, or no character."""
    return either(part, EMPTY)


def limited(up_to: Callable[[int | None], Expression], most: int | None) -> Expression:
    """Matches a JSON string, array or object with at `most` so many characters or items.

    It keeps the form without that limit too, which a reader takes where a counter can keep the limit.
    """
    exact = up_to(most)
    if not most or exact is NOTHING or exact is up_to(None):
        return exact
    return _made(Kind.LIMITED, (exact, up_to(None)), matches_empty=False, most=most)


def _flattened(kind: Kind, parts: Iterable[Expression]) -> frozenset[Expression]:
    return frozenset(inner for part in parts for inner in (part.parts if part.kind is kind else (part,)))


_ANYTHING = other_than(NOTHING)
ANY_CHARACTER = characters(EVERY)
ANY_TEXT = repeat(ANY_CHARACTER)


def sets_in(expression: Expression) -> set[Bounds]:
    """Returns every set of characters that an expression names."""
    seen = {expression}
    pending = [expression]
    while pending:
        fresh = [part for part in pending.pop().parts if part not in seen]
        seen.update(fresh)
        pending += fresh
    return {each.bounds for each in seen if each.kind is Kind.CHARACTERS}
