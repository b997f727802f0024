"""From a pattern to an expression. Python's own parser reads it."""

import enum
import functools
import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from jaxctrl.constraints.shapes import character_sets, ecma
from jaxctrl.constraints.shapes.character_sets import Bounds
from jaxctrl.constraints.shapes.expressions import (
    ANY_TEXT,
    EMPTY,
    Expression,
    both,
    characters,
    either,
    literal,
    optional,
    other_than,
    repeat,
    sequence,
)
from jaxctrl.errors import JaxctrlError, require

Item = tuple[Any, Any]
"""An operation of Python's parser, and its argument."""

CLASSES = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_STARTS = ("AT_BEGINNING", "AT_BEGINNING_STRING")
_ENDS = ("AT_END", "AT_END_STRING")
_LOOKS = ("ASSERT", "ASSERT_NOT")
_REFUSED = {
    **dict.fromkeys((*_STARTS, *_ENDS), "an anchor that is not at its edge"),
    **dict.fromkeys(("AT_BOUNDARY", "AT_NON_BOUNDARY"), "a word boundary"),
    **dict.fromkeys((*_LOOKS, "FAILURE"), "a look-behind, or a look-ahead inside a repeat or an inner group"),
    **dict.fromkeys(("GROUPREF", "GROUPREF_EXISTS"), "a reference to a group"),
    **dict.fromkeys(("ATOMIC_GROUP", "POSSESSIVE_REPEAT"), "an atomic group or a possessive repeat"),
}
_OF_CLASSES = re.IGNORECASE | re.DOTALL | re.ASCII
_MOST_CLASSES = 200
_ECMA_LINE_ENDS = character_sets.union(*(character_sets.only(ord(each)) for each in "\n\r\u2028\u2029"))
_ECMA_SPACES = r"[\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]"


class _Meaning(enum.Enum):
    """Validators in Python and in JavaScript disagree on a few characters, such as whether é is in `\\w`."""

    PYTHONS = enum.auto()
    AGREED = enum.auto()
    EITHERS = enum.auto()


_OPPOSITES = {_Meaning.PYTHONS: _Meaning.PYTHONS, _Meaning.AGREED: _Meaning.EITHERS, _Meaning.EITHERS: _Meaning.AGREED}


class _Mode(NamedTuple):
    flags: int
    meaning: _Meaning


def matching(pattern: str) -> Expression:
    """Returns the texts that `re.fullmatch` accepts."""
    return _Translator(pattern).whole(pattern, _Meaning.PYTHONS, EMPTY)


def holding(pattern: str) -> Expression:
    """Returns the texts in which every validator finds a schema's pattern."""
    return _Translator(pattern).whole(ecma.as_python(pattern), _Meaning.AGREED, ANY_TEXT)


def lacking(pattern: str) -> Expression:
    """Returns the texts in which no validator finds it."""
    return both(ANY_TEXT, other_than(_Translator(pattern).whole(ecma.as_python(pattern), _Meaning.EITHERS, ANY_TEXT)))


def parsed(pattern: str, typed: str) -> _parser.SubPattern:
    """Returns what Python's parser makes of a pattern. A refusal shows it as it was `typed`."""
    try:
        return _parser.parse(pattern)
    except (re.error, OverflowError) as error:
        raise JaxctrlError(f"The pattern {typed!r:.80} is not valid: {error}. Correct it.") from None


def members(item: Item, flags: int) -> Bounds:
    """Returns the characters that one of the `CLASSES` takes in Python."""
    code, value = item
    return _members((code, tuple(value) if code.name == "IN" else value), flags & _OF_CLASSES, is_ecma=False)


class _Translator:
    """Translates one pattern.

    `before` and `after` are what may lie beside a part that is at an edge of the pattern, and otherwise None.
    """

    def __init__(self, typed: str) -> None:
        self._typed = typed
        self._classes: set[Item] = set()

    def whole(self, pattern: str, meaning: _Meaning, padding: Expression) -> Expression:
        items = parsed(pattern, self._typed)
        return self._items(list(items), _Mode(items.state.flags, meaning), padding, padding)

    def _items(self, items: list[Item], mode: _Mode, before: Expression | None, after: Expression | None) -> Expression:
        while items and before and name_of(items[0]) in _STARTS:
            items = items[1:]
            before = EMPTY
        while items and after and name_of(items[-1]) in _ENDS:
            # Python's `$` is also found before a last line break.
            takes_line_break = (
                name_of(items[-1]) == "AT_END" and mode.meaning is not _Meaning.AGREED and after is ANY_TEXT
            )
            items = items[:-1]
            after = optional(literal("\n")) if takes_line_break else EMPTY
        if not items:
            return sequence(before or EMPTY, after or EMPTY)

        rest = EMPTY
        for place, item in reversed(list(enumerate(items))):
            own_before = before if place == 0 else None
            own_after = after if place == len(items) - 1 else None
            if after and name_of(item) in _LOOKS and item[1][0] == 1:
                condition = self._looked_for(item, mode, own_before if own_before is EMPTY else None)
                rest = sequence(own_before or EMPTY, both(own_after or rest, condition))
            else:
                rest = sequence(self._item(item, mode, own_before, own_after), rest)
        return rest

    def _looked_for(self, item: Item, mode: _Mode, before: Expression | None) -> Expression:
        """Returns what a look-ahead asks of all the text after it."""
        inner = list(item[1][1])
        if name_of(item) == "ASSERT":
            return self._items(inner, mode, before, ANY_TEXT)
        return other_than(self._items(inner, mode._replace(meaning=_OPPOSITES[mode.meaning]), before, ANY_TEXT))

    def _item(self, item: Item, mode: _Mode, before: Expression | None, after: Expression | None) -> Expression:
        code, value = item
        match name := name_of(item):
            case "BRANCH":
                return either(*(self._items(list(branch), mode, before, after) for branch in value[1]))
            case "SUBPATTERN":
                _, added, removed, inner = value
                flags = _compiler._combine_flags(mode.flags, added, removed)
                return self._items(list(inner), mode._replace(flags=flags), before, after)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = value
                most = None if most == _parser.MAXREPEAT else most
                part = repeat(self._items(list(inner), mode, None, None), least, most)
            case "LITERAL" if not mode.flags & re.IGNORECASE:
                part = literal(chr(value))
            case _ if name in CLASSES:
                part = characters(self._class((code, tuple(value) if name == "IN" else value), mode))
            case _:
                what = _REFUSED.get(name, name)
                raise JaxctrlError(f"The pattern {self._typed!r:.80} has {what}, which we cannot enforce. Reword it.")
        return sequence(before or EMPTY, part, after or EMPTY)

    def _class(self, item: Item, mode: _Mode) -> Bounds:
        self._classes.add(item)
        require(len(self._classes) <= _MOST_CLASSES, f"A pattern has at most {_MOST_CLASSES} classes. Use fewer.")
        flags = mode.flags & _OF_CLASSES
        pythons = _members(item, flags, is_ecma=False)
        if mode.meaning is _Meaning.PYTHONS:
            return pythons
        combine = character_sets.intersection if mode.meaning is _Meaning.AGREED else character_sets.union
        return combine(pythons, _members(item, flags, is_ecma=True))


def name_of(item: Item) -> str:
    """Returns the name of an item's operation, or of its anchor."""
    code, value = item
    return value.name if code.name == "AT" else code.name


@functools.lru_cache(maxsize=1024)
def _members(item: Item, flags: int, is_ecma: bool) -> Bounds:
    code, value = item
    match code.name:
        case "ANY" if is_ecma and not flags & re.DOTALL:
            return character_sets.inverse(_ECMA_LINE_ENDS)
        case "IN" if not flags & re.IGNORECASE:
            is_negated = value[0][0].name == "NEGATE"
            listed = character_sets.union(*(_members(each, flags, is_ecma) for each in value[int(is_negated) :]))
            return character_sets.inverse(listed) if is_negated else listed
        case "RANGE":
            return value[0], value[1] + 1
        case "LITERAL" if not flags & re.IGNORECASE:
            return character_sets.only(value)
        case "CATEGORY" if is_ecma and value.name.endswith("SPACE"):
            spaces = character_sets.matched_by(re.compile(f"{_ECMA_SPACES}+"))
            return character_sets.inverse(spaces) if "NOT" in value.name else spaces
        case "CATEGORY":
            item = (_parser.IN, [item])
    return _as_matched(item, flags | re.ASCII if is_ecma else flags)


def _as_matched(item: Item, flags: int) -> Bounds:
    """Asks Python's own matcher what a class holds."""
    state = _parser.State()
    state.flags = flags if flags & re.ASCII else flags | re.UNICODE
    one = _parser.SubPattern(state, [item])
    runs = _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
    return character_sets.matched_by(_compiler.compile(runs))
