"""From a pattern to an expression. Python's own parser reads it, and its own matcher says what each class holds."""

import functools
import re
import sys
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np

from jaxctrl.constraints.shapes.expressions import (
    ANY_CHARACTER,
    EMPTY,
    Expression,
    both,
    characters,
    either,
    literal,
    repeat,
    sequence,
)
from jaxctrl.errors import JaxctrlError, require

_CLASSES = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_STARTS = ("AT_BEGINNING", "AT_BEGINNING_STRING")
_ENDS = ("AT_END", "AT_END_STRING")
_REFUSED = {
    **dict.fromkeys((*_STARTS, *_ENDS), "an anchor that is not at its edge"),
    **dict.fromkeys(("AT_BOUNDARY", "AT_NON_BOUNDARY"), "a word boundary"),
    **dict.fromkeys(("ASSERT", "ASSERT_NOT", "FAILURE"), "a look-ahead or a look-behind"),
    **dict.fromkeys(("GROUPREF", "GROUPREF_EXISTS"), "a reference to a group"),
    **dict.fromkeys(("ATOMIC_GROUP", "POSSESSIVE_REPEAT"), "an atomic group or a possessive repeat"),
}
_OF_CLASSES = re.IGNORECASE | re.DOTALL | re.ASCII
_MOST_CLASSES = 200


def matching(pattern: str) -> Expression:
    """The texts that `re.fullmatch` accepts."""
    return _Translator(pattern, is_portable=False).whole(EMPTY)


def holding(pattern: str) -> Expression:
    """Texts in which it is found, both by `re.search` and by JavaScript, whose classes are ASCII."""
    return _Translator(pattern, is_portable=True).whole(repeat(ANY_CHARACTER))


class _Translator:
    """`before` and `after` are what may lie beside a part that is at an edge of the pattern, and otherwise None."""

    def __init__(self, pattern: str, is_portable: bool) -> None:
        self._pattern = pattern
        self._is_portable = is_portable
        self._classes: set[Any] = set()

    def whole(self, padding: Expression) -> Expression:
        try:
            parsed = _parser.parse(self._pattern)
        except (re.error, OverflowError) as error:
            raise JaxctrlError(f"The pattern {self._pattern!r:.80} is not valid: {error}. Correct it.") from None
        return self._items(list(parsed), parsed.state.flags, padding, padding)

    def _items(self, items: list[Any], flags: int, before: Expression | None, after: Expression | None) -> Expression:
        while items and before and _name(*items[0]) in _STARTS:
            items = items[1:]
            before = EMPTY
        while items and after and _name(*items[-1]) in _ENDS:
            items = items[:-1]
            after = EMPTY
        last = len(items) - 1
        parts = [
            self._item(code, value, flags, before if place == 0 else None, after if place == last else None)
            for place, (code, value) in enumerate(items)
        ]
        return sequence(*parts or (before or EMPTY, after or EMPTY))

    def _item(self, code: Any, value: Any, flags: int, before: Any, after: Any) -> Expression:
        match name := _name(code, value):
            case "BRANCH":
                return either(*(self._items(list(branch), flags, before, after) for branch in value[1]))
            case "SUBPATTERN":
                _, added, removed, inner = value
                return self._items(list(inner), _compiler._combine_flags(flags, added, removed), before, after)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = value
                most = None if most == _parser.MAXREPEAT else most
                part = repeat(self._items(list(inner), flags, None, None), least, most)
            case "LITERAL" if not flags & re.IGNORECASE:
                part = literal(chr(value))
            case _ if name in _CLASSES:
                part = self._class(code, tuple(value) if name == "IN" else value, flags & _OF_CLASSES)
            case _:
                what = _REFUSED.get(name, name)
                raise JaxctrlError(f"The pattern {self._pattern!r:.80} has {what}, which we cannot enforce. Reword it.")
        return sequence(before or EMPTY, part, after or EMPTY)

    def _class(self, code: Any, value: Any, flags: int) -> Expression:
        self._classes.add((code, value, flags))
        require(len(self._classes) <= _MOST_CLASSES, f"A pattern has at most {_MOST_CLASSES} classes. Use fewer.")
        return both(*(_members(code, value, each) for each in {flags, flags | re.ASCII * self._is_portable}))


def _name(code: Any, value: Any) -> str:
    return value.name if code.name == "AT" else code.name


@functools.lru_cache(maxsize=1024)
def _members(code: Any, value: Any, flags: int) -> Expression:
    state = _parser.State()
    state.flags = flags if flags & re.ASCII else flags | re.UNICODE
    one = _parser.SubPattern(state, [(code, value)])
    runs = _compiler.compile(_parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))]))
    return characters(tuple(bound for run in runs.finditer(_every_character()) for bound in run.span()))


@functools.cache
def _every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
