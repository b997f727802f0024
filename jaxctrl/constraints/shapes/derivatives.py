"""What may follow each character of a text. These derivatives (Brzozowski 1964) are the states of an automaton."""

import functools
from collections.abc import Iterable

from jaxctrl.constraints.shapes.character_sets import Bounds, holds, only
from jaxctrl.constraints.shapes.expressions import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    QUOTE,
    Expression,
    Kind,
    both,
    characters,
    either,
    other_than,
    repeat,
    sequence,
)
from jaxctrl.errors import JaxctrlError

_MOST_STEPS = 3_000_000


class TooLargeError(JaxctrlError):
    """A shape takes more work or memory than its limit."""


class Derivatives:
    """Finds derivatives, each once. Past a limit of work, it refuses.

    Args:
        drops_limits: A limited part that begins with the character goes on without its limit.
    """

    def __init__(self, drops_limits: bool = False) -> None:
        self._drops_limits = drops_limits
        self._known: dict[tuple[Expression, int], Expression] = {}
        self._firsts: dict[Expression, frozenset[Expression]] = {}
        self._steps = 0

    def after(self, expression: Expression, code: int) -> Expression:
        """Returns what may follow a character."""
        if expression.kind is Kind.CHARACTERS:
            return EMPTY if holds(expression.bounds, code) else NOTHING
        self._steps += 1
        if (known := self._known.get((expression, code))) is None:
            if self._steps > _MOST_STEPS:
                raise TooLargeError("The shape is too large. Lower its counts, or simplify its patterns.")
            known = self._known[expression, code] = self._derived(expression, code)
        return known

    def next_sets(self, expression: Expression) -> frozenset[Bounds]:
        """Returns the sets that decide what the next character does. One that is in none of them cannot come."""
        sets: set[Bounds] = set()
        for first in self._first_parts(expression):
            sets |= self.next_sets(next(iter(first.parts))) if first.kind is Kind.LIMITED else {first.bounds}
        return frozenset(sets)

    def limit(self, expression: Expression, code: int) -> int | None:
        """Returns the limit of what a character opens, if every way to go on has the same one."""
        limits = {first.most for first in self._first_parts(expression) if self.after(first, code) is not NOTHING}
        return limits.pop() if len(limits) == 1 else None

    def _first_parts(self, expression: Expression) -> frozenset[Expression]:
        if expression.kind in (Kind.CHARACTERS, Kind.LIMITED):
            return frozenset([expression])
        if expression not in self._firsts:
            parts = list(expression.parts)
            if expression.kind is Kind.SEQUENCE and not parts[0].matches_empty:
                self._firsts[expression] = self._first_parts(parts[0])
            else:
                if expression.kind is Kind.OTHER_THAN:
                    parts += [ANY_CHARACTER, characters(only(QUOTE))]
                self._firsts[expression] = frozenset().union(*map(self._first_parts, parts))
        return self._firsts[expression]

    def _derived(self, expression: Expression, code: int) -> Expression:
        match expression.kind:
            case Kind.SEQUENCE:
                first, rest = expression.parts
                within = sequence(self.after(first, code), rest)
                return either(within, self.after(rest, code)) if first.matches_empty else within
            case Kind.EITHER | Kind.BOTH:
                parts = [self.after(part, code) for part in expression.parts]
                self._steps += sum(len(part.parts) for part in parts)
                return either(*parts) if expression.kind is Kind.EITHER else both(*parts)
            case Kind.OTHER_THAN:
                (part,) = expression.parts
                return other_than(self.after(part, code))
            case Kind.REPEAT:
                (part,) = expression.parts
                rest = repeat(part, max(expression.least - 1, 0), expression.most and expression.most - 1)
                return sequence(self.after(part, code), rest)
            case Kind.LIMITED:
                exact, unlimited = expression.parts
                return self.after(unlimited if self._drops_limits else exact, code)
        return NOTHING


def matches(expression: Expression, codes: Iterable[int]) -> bool:
    """Tells whether an expression matches a whole text."""
    return functools.reduce(Derivatives().after, codes, expression).matches_empty


def matches_any_text(expression: Expression) -> bool:
    """Tells whether there is a text that an expression matches."""
    derivatives = Derivatives()
    seen = {expression, NOTHING}
    pending = [expression]
    while pending:
        rest = pending.pop()
        if rest.matches_empty:
            return True
        codes = {bound for bounds in derivatives.next_sets(rest) for bound in bounds}
        fresh = {derivatives.after(rest, code) for code in codes} - seen
        seen |= fresh
        pending += fresh
    return False
