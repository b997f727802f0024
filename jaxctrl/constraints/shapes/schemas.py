"""From a JSON schema to an expression. Every text that it matches is valid, and what it cannot say is refused."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from jaxctrl.constraints.shapes import containers, scalars
from jaxctrl.constraints.shapes.derivatives import TooLargeError
from jaxctrl.constraints.shapes.documents import TYPES, Document, Json, Schema, types_of
from jaxctrl.constraints.shapes.expressions import NOTHING, Expression, either
from jaxctrl.constraints.shapes.negation import DEPENDENCIES, Unwritable, as_schema, violations
from jaxctrl.constraints.shapes.parts import Parts, every, unenforceable
from jaxctrl.errors import require
from jaxctrl.settings import Values

MOST_LEVELS = 10
"""Recursion and free values nest up to so deep, and less deep where that would add too many values."""

_LEAST_LEVELS_OF_A_REF = 3
_VALUES_FOR_NESTING = 450
_MOST_VALUES = 30_000
_REFUSED = ("minContains", "maxContains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef")
_HINTS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties", "propertyNames"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_SCALARS = {"type": ["string", "number", "boolean", "null"]}
_FREE = ""

Nesting = tuple[str, ...]
"""The references that were followed on the way to a value, and `_FREE` for each level of which nothing is said."""


class _Settled(dict[str, object]):
    """A part that has been said in other words. Only constants are still checked against it."""


def valid_under(schema: Schema, prompt: str = "") -> Expression:
    """Returns the texts of a schema's values. Its excerpts are those of the `prompt`."""
    document = Document(schema)
    shallowest = _Translator(document, prompt, levels=1)
    expression = shallowest.value([schema], ())
    is_cut_off = shallowest.is_cut_off
    for levels in range(2, MOST_LEVELS + 1):
        if not is_cut_off:
            break
        deeper = _Translator(document, prompt, levels, most_size=shallowest.size + _VALUES_FOR_NESTING)
        try:
            expression = deeper.value([schema], ())
        except TooLargeError:
            break
        is_cut_off = deeper.is_cut_off
    require(expression is not NOTHING, "No value that we can write meets the schema. Check its limits and recursion.")
    return expression


class _Translator:
    """Translates the schemas of one document.

    Attributes:
        size: How many values the texts have room for, which decides the automaton's size.
        is_cut_off: Some value could nest deeper than `levels` lets it.
    """

    def __init__(self, document: Document, prompt: str, levels: int, most_size: float = math.inf) -> None:
        self._document = document
        self._prompt = prompt
        self._levels = levels
        self._most_size = most_size
        self._known: dict[tuple[str, Nesting], tuple[Expression, int]] = {}
        self._place: list[str] = []
        self.size = 0
        self.is_cut_off = False

    def value(self, schemas: Sequence[Schema], nesting: Nesting) -> Expression:
        """Returns the texts of the values that all these schemas allow."""
        key = (repr(schemas), tuple(sorted(nesting)))
        if key in self._known:
            self.size += self._known[key][1]
        else:
            before = self.size
            self._known[key] = (self._new_value(schemas, nesting), self.size - before)
        if len(self._known) > _MOST_VALUES or self.size > self._most_size:
            place = "/".join(self._place)
            raise TooLargeError(f"The schema is too large at /{place:.200}. Give it fewer alternatives or levels.")
        return self._known[key][0]

    def _new_value(self, schemas: Sequence[Schema], nesting: Nesting) -> Expression:
        settled = [schema for schema in schemas if isinstance(schema, _Settled)]
        pending = [schema for schema in schemas if not isinstance(schema, _Settled)]
        parts: Parts = []
        followed: set[str] = set()
        for schema in pending:  # It grows as it is walked.
            if schema is False:
                return NOTHING
            if schema is True:
                continue
            part = dict(schema)
            if (reference := part.pop("$ref", None)) is not None and reference not in followed:
                if nesting.count(reference) >= max(self._levels, _LEAST_LEVELS_OF_A_REF):
                    self.is_cut_off = True
                    return NOTHING
                followed.add(reference)
                pending.append(self._document.target(reference))
            pending += _in_other_words(part)
            parts.append(part)
        nesting += tuple(followed)

        if branches := _taken("anyOf", parts):
            return either(*(self.value([*parts, *settled, branch], nesting) for branch in branches[0]))
        if listed := _taken("enum", parts) or [[each] for each in every("const", parts)]:
            return self._constants(listed[0], [*parts, *settled])
        if unwanted := _taken("not", parts):
            return self._without(unwanted[0], parts, [*settled, _Settled({"not": unwanted[0]})], nesting)
        return either(*(self._of_type(name, parts, nesting) for name in _types(parts)))

    def _constants(self, values: list[Json], parts: Parts) -> Expression:
        checks = [part for part in parts if any(map(self._document.knows, part))]
        return scalars.constants(value for value in values if self._document.accepts_all(checks, value))

    def _without(self, unwanted: Schema, parts: Parts, settled: Parts, nesting: Nesting) -> Expression:
        """Joins the ways to break the unwanted schema. Often one of them loses no value, and that is enough."""
        size = self.size
        others = [{keyword: each for keyword, each in part.items() if keyword != "not"} for part in parts]
        free = self.value(others, nesting)
        possible: list[Schema] = []
        unwritable: list[str] = []
        for violation in violations(unwanted, others, self._document) if free is not NOTHING else ():
            if isinstance(violation, Unwritable):
                if self.value([*others, {"type": violation.type}], nesting) is not NOTHING:
                    unwritable.append(violation.keyword)
            elif (narrowed := self.value([*others, violation], nesting)) is free:
                possible = [violation]
                unwritable = []
                break
            elif narrowed is not NOTHING:
                possible.append(violation)
        if unwritable:
            raise unenforceable(f"{unwritable[0]} under not, oneOf or if")
        self.size = size
        return either(*(self.value([*parts, *settled, violation], nesting) for violation in possible))

    def _of_type(self, name: str, parts: Parts, nesting: Nesting) -> Expression:
        self.size += 1
        inner = functools.partial(self._inner, nesting)
        match name:
            case "object":
                return containers.objects(parts, self._document, inner)
            case "array":
                return containers.arrays(parts, self._document, inner)
            case "string":
                return scalars.strings(parts, self._prompt)
            case "number" | "integer":
                return scalars.numeric(parts, are_whole=name == "integer")
        return scalars.flags([True, False] if name == "boolean" else [None], parts)

    def _inner(self, nesting: Nesting, schemas: list[Schema], name: str) -> Expression:
        schemas = [schema for schema in schemas if schema not in (True, {})]
        if not schemas:
            if nesting.count(_FREE) >= self._levels:
                self.is_cut_off = True
                schemas = [_SCALARS]
            nesting += (_FREE,)
        self._place.append(name)
        expression = self.value(schemas, nesting)
        self._place.pop()
        return expression


def _in_other_words(part: Values) -> list[Schema]:
    """Takes the other keywords of logic out of a part, and returns what they say with `anyOf` and `not`."""
    for keyword in _REFUSED:
        if keyword in part:
            raise unenforceable(keyword)
    schemas = list(part.pop("allOf", []))
    # By OpenAPI's keyword, pydantic tells its branches apart, and needs the tag even where that has a default.
    tag = part.pop("discriminator", None)
    if isinstance(tag, dict) and isinstance(tag.get("propertyName"), str):
        schemas.append({"required": [tag["propertyName"]]})
    if branches := part.pop("oneOf", None):
        negated = [{"not": branch} for branch in branches]
        alone = ([branch, *negated[:at], *negated[at + 1 :]] for at, branch in enumerate(branches))
        schemas.append({"anyOf": [{"allOf": each} for each in alone]})
    if (condition := part.pop("if", None)) is not None:
        cases = [condition, part.pop("then", True)], [{"not": condition}, part.pop("else", True)]
        schemas.append({"anyOf": [{"allOf": case} for case in cases]})
    for keyword in DEPENDENCIES:
        for name, needed in part.pop(keyword, {}).items():
            schemas.append({"anyOf": [{"properties": {name: False}}, as_schema(needed)]})
    return schemas


def _taken(keyword: str, parts: Parts) -> list[Any]:
    """Removes the keyword from the first part that has it. Returns a list of its value, or an empty one."""
    return next(([part.pop(keyword)] for part in parts if keyword in part), [])


def _types(parts: Parts) -> set[str]:
    """Returns the types to write. A schema that states none is taken to mean those that its keywords are about."""
    types = set(TYPES).intersection(*map(types_of, parts))
    hinted = {name for name, keywords in _HINTS.items() if any(keywords & part.keys() for part in parts)}
    types = types if every("type", parts) else hinted or types
    return types - {"integer"} if "number" in types else types
