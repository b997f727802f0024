"""From a JSON schema to an expression. Every text that it matches is valid, but not every valid text matches."""

import re
from collections.abc import Iterator
from typing import Any

from jaxctrl.constraints.shapes import patterns, scalars
from jaxctrl.constraints.shapes.documents import TYPES, Document, Schema, types_of
from jaxctrl.constraints.shapes.expressions import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    TOO_LARGE,
    Expression,
    both,
    either,
    literal,
    optional,
    repeat,
    sequence,
)
from jaxctrl.constraints.shapes.scalars import Limit
from jaxctrl.errors import JaxctrlError, require

MOST_CHARACTERS = 300
MOST_ITEMS = 30
MOST_LEVELS = 3
"""Counting takes states, so a larger `maxLength` or `maxItems` counts as these. A `$ref` nests so many times."""

_MOST_VALUES = 10_000
_MOST_MULTIPLES = 1000
_REFUSED = ("contains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_HINTS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_SCALARS = {"type": ["string", "number", "boolean", "null"]}
_COMMA = literal(", ")

Parts = list[dict[str, Any]]
"""Schemas that must all hold."""

Path = tuple[str, ...]
"""The references that were followed on the way to a value."""


def valid_under(schema: Schema) -> Expression:
    translator = _Translator(Document(schema))
    expression = translator.value([schema], ())
    if expression is NOTHING and translator.hard:
        raise _unenforceable(" and ".join(sorted(translator.hard)) + " in this form")
    require(expression is not NOTHING, "No value that we can write meets the schema. Check its limits and recursion.")
    return expression


def _unenforceable(what: str) -> JaxctrlError:
    return JaxctrlError(f"The schema has {what}, which we cannot enforce. Leave that out, and check it afterwards.")


class _Translator:
    """`hard` has the keywords for which values were given up."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0
        self.hard: set[str] = set()

    def value(self, schemas: list[Schema], path: Path) -> Expression:
        self._values += 1
        require(self._values <= _MOST_VALUES, TOO_LARGE)
        parts = Parts()
        pending = list(schemas)
        for schema in pending:
            if schema is False or (schema is not True and path.count(schema.get("$ref")) >= MOST_LEVELS):
                return NOTHING
            if schema is not True:
                path += (schema["$ref"],) if "$ref" in schema else ()
                parts.append(self._simplified(dict(schema), pending))
        if branches := _taken("anyOf", parts):
            return either(*(self.value([*parts, branch], path) for branch in branches[0]))
        if listed := _all("enum", parts) + [[each] for each in _all("const", parts)]:
            return self._constants(listed[0], parts)
        if unwanted := _taken("not", parts):
            return self._without(unwanted[0], parts, path)
        return either(*(self._of_type(name, parts, path) for name in _types(parts)))

    def _simplified(self, schema: dict[str, Any], pending: list[Schema]) -> dict[str, Any]:
        """Says in `pending`, with `anyOf` and `not`, what the other keywords of logic say."""
        for keyword in _REFUSED:
            if keyword in schema:
                raise _unenforceable(keyword)
        pending += [self._document.target(schema.pop("$ref"))] if "$ref" in schema else []
        pending += schema.pop("allOf", [])
        if branches := schema.pop("oneOf", None):
            self.hard.add("oneOf")
            negated = [{"not": branch} for branch in branches]
            alone = ([branch, *negated[:at], *negated[at + 1 :]] for at, branch in enumerate(branches))
            pending.append({"anyOf": [{"allOf": each} for each in alone]})
        if (condition := schema.pop("if", None)) is not None:
            self.hard.add("if")
            cases = [condition, schema.pop("then", True)], [{"not": condition}, schema.pop("else", True)]
            pending.append({"anyOf": [{"allOf": case} for case in cases]})
        for keyword in _DEPENDENCIES:
            for name, needed in schema.pop(keyword, {}).items():
                needed = {"required": needed} if isinstance(needed, list) else needed
                pending.append({"anyOf": [{"properties": {name: False}}, needed]})
        return schema

    def _constants(self, values: Any, parts: Parts) -> Expression:
        valid = (value for value in values if all(self._document.accepts(part, value) for part in parts))
        return either(*map(scalars.constant, valid))

    def _without(self, unwanted: Schema, parts: Parts, path: Path) -> Expression:
        """Takes one way to break the unwanted schema: one that loses no value, or else the first that leaves any."""
        self.hard.add("not")
        others = [{name: each for name, each in part.items() if name != "not"} for part in parts]
        free = self.value(others, path)
        chosen = False
        for violation in self._document.violations(unwanted) if free is not NOTHING else ():
            narrowed = self.value([*others, violation], path)
            if narrowed is free or (narrowed is not NOTHING and chosen is False):
                chosen = violation
            if narrowed is free:
                break
        return self.value([*parts, chosen], path)

    def _of_type(self, name: str, parts: Parts, path: Path) -> Expression:
        match name:
            case "object":
                return sequence(literal("{"), self._members(parts, path), literal("}"))
            case "array":
                return sequence(literal("["), self._items(parts, path), literal("]"))
            case "string":
                return scalars.quoted(_text(parts))
            case "number" | "integer":
                return self._numbers(parts, are_whole=name == "integer")
        return either(*map(scalars.constant, [True, False] if name == "boolean" else [None]))

    def _inner(self, schemas: list[Schema], path: Path) -> Expression:
        """What a container holds, where nothing is said of it, is a scalar."""
        return self.value(schemas if any(each not in (True, {}) for each in schemas) else [_SCALARS], path)

    def _numbers(self, parts: Parts, are_whole: bool) -> Expression:
        lower = list(_limits("minimum", parts))
        upper = list(_limits("maximum", parts))
        if not (steps := [step for step in _all("multipleOf", parts) if step != 1]):
            return scalars.numbers(lower, upper, are_whole or bool(_all("multipleOf", parts)))
        least, most = scalars.extremes(lower, upper)
        step = int(steps[0])
        if step != steps[0] or (most - least) // step > _MOST_MULTIPLES:
            raise _unenforceable(f"a multipleOf that is a fraction, or allows over {_MOST_MULTIPLES:,} values")
        return self._constants(range(-(-least // step) * step, most + 1, step), parts)

    def _items(self, parts: Parts, path: Path) -> Expression:
        least, most = _counts("Items", parts, MOST_ITEMS)
        if any(_all("uniqueItems", parts)) and most not in (0, 1):
            raise _unenforceable("uniqueItems")
        layouts = [self._layout(part) for part in parts]
        count = max([1, *(len(firsts) for firsts, _ in layouts)])
        count = count if most is None else min(count, most)

        def item(place: int) -> Expression:
            schemas = [firsts[place] if place < len(firsts) else later for firsts, later in layouts]
            return sequence(_COMMA if place else EMPTY, self._inner(schemas, path))

        rest = repeat(item(count), max(least - count, 0), None if most is None else most - count)
        for place in reversed(range(count)):
            rest = sequence(item(place), rest) if place < least else optional(sequence(item(place), rest))
        return NOTHING if most is not None and least > most else rest

    def _layout(self, part: dict[str, Any]) -> tuple[list[Schema], Schema]:
        """The schemas of an array's first items, and that of the later ones."""
        items = part.get("items", True)
        if isinstance(items, list):
            return items, part.get("additionalItems", True)
        if "prefixItems" in part and not self._document.knows("prefixItems"):
            raise _unenforceable("prefixItems under an older $schema")
        return part.get("prefixItems", []), items

    def _members(self, parts: Parts, path: Path) -> Expression:
        required = [name for names in _all("required", parts) for name in names]
        names = list(dict.fromkeys([*(name for each in _all("properties", parts) for name in each), *required]))
        least, most = _counts("Properties", parts, len(names) or MOST_ITEMS)
        if least > max(len(names), 1):
            raise _unenforceable("a minProperties above the number of its properties")
        if not names:
            return self._free_members(parts, path, least, most)
        counted = max(least, 1) if most is None else max(most, 1)
        require(len(names) * counted <= 10 * _MOST_VALUES, TOO_LARGE)
        rest = [EMPTY if count >= least else NOTHING for count in range(counted + 1)]  # By the members so far.
        for name in reversed(names):
            is_allowed = all(self._document.accepts(each, name) for each in _all("propertyNames", parts))
            schemas = [each for part in parts for each in _of_property(name, part)]
            member = scalars.key(literal(name)), self._inner(schemas, path) if is_allowed else NOTHING
            rest = [
                either(
                    sequence(_COMMA if count else EMPTY, *member, rest[min(count + 1, counted)])
                    if count != most
                    else NOTHING,
                    NOTHING if name in required else rest[count],
                )
                for count in range(counted + 1)
            ]
        return rest[0]

    def _free_members(self, parts: Parts, path: Path, least: int, most: int | None) -> Expression:
        """Those of an object that names none."""
        for keyword in ("patternProperties", "propertyNames"):
            if any(_all(keyword, parts)) or False in _all(keyword, parts):
                raise _unenforceable(f"{keyword} in an object with no properties")
        value = NOTHING if most == 0 else self._inner(_all("additionalProperties", parts), path)
        member = sequence(scalars.key(repeat(ANY_CHARACTER, 1)), value)
        members = sequence(member, repeat(sequence(_COMMA, member), 0, most and most - 1))
        return members if least else optional(members)


def _all(keyword: str, parts: Parts) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _taken(keyword: str, parts: Parts) -> list[Any]:
    """Removes the keyword from the first part that has it. Returns a list of its value, or an empty one."""
    return next(([part.pop(keyword)] for part in parts if keyword in part), [])


def _types(parts: Parts) -> set[str]:
    """A schema that states no type is taken to mean those that its keywords are about."""
    types = set(TYPES).intersection(*map(types_of, parts))
    hinted = {name for name, keywords in _HINTS.items() if any(keywords & part.keys() for part in parts)}
    types = types if _all("type", parts) else hinted or types
    return types - {"integer"} if "number" in types else types


def _counts(noun: str, parts: Parts, cap: int) -> tuple[int, int | None]:
    least = int(max(_all(f"min{noun}", parts), default=0))
    limits = _all(f"max{noun}", parts)
    return least, int(min(*limits, max(cap, least))) if limits else None


def _limits(keyword: str, parts: Parts) -> Iterator[Limit]:
    """In draft 4, the exclusive keyword is a flag on the other."""
    for part in parts:
        exclusive = part.get(f"exclusive{keyword.title()}", False)
        if keyword in part:
            yield Limit(part[keyword], exclusive is True)
        if not isinstance(exclusive, bool):
            yield Limit(exclusive, True)


def _text(parts: Parts) -> Expression:
    conditions = list(map(patterns.holding, _all("pattern", parts)))
    for name in _all("format", parts):
        if name not in scalars.FORMATS:
            raise _unenforceable(f"the format {name!r}")
        conditions.append(patterns.matching(scalars.FORMATS[name]))
    return both(repeat(ANY_CHARACTER, *_counts("Length", parts, MOST_CHARACTERS)), *conditions)


def _of_property(name: str, part: dict[str, Any]) -> list[Schema]:
    schemas = [part["properties"][name]] if name in part.get("properties", {}) else []
    for pattern, schema in part.get("patternProperties", {}).items():
        patterns.holding(pattern)  # Refuses what `re` could not read.
        schemas += [schema] if re.search(pattern, name) else []
    return schemas or [part.get("additionalProperties", True)]
