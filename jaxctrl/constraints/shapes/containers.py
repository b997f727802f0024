"""The arrays and objects that some schemas allow, as expressions."""

import itertools
from collections.abc import Callable, Collection, Mapping

from jaxctrl.constraints.shapes import patterns, scalars
from jaxctrl.constraints.shapes.derivatives import TooLargeError, matches
from jaxctrl.constraints.shapes.documents import Document, Schema
from jaxctrl.constraints.shapes.expressions import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Expression,
    both,
    either,
    limited,
    literal,
    optional,
    other_than,
    repeat,
    sequence,
)
from jaxctrl.constraints.shapes.parts import Parts, counts, every, unenforceable
from jaxctrl.settings import Values

InnerFn = Callable[[list[Schema], str], Expression]
"""Translates the schemas of a value inside a container, given its name or its place."""

_COMMA = literal(", ")
_COLON = literal(": ")
_MOST_KEY_PATTERNS = 6
_MOST_WAYS_TO_COUNT = 100_000


def arrays(parts: Parts, document: Document, inner: InnerFn) -> Expression:
    """Matches the arrays that all the parts allow. Repeats are dropped from a finished text, so it allows those."""
    least, most = counts("Items", parts)
    layouts = [layout_of(part, document) for part in parts]
    placed = max((len(firsts) for firsts, _ in layouts), default=0)
    if any(every("uniqueItems", parts)) and most not in (0, 1) and (least > 1 or placed):
        raise unenforceable("uniqueItems beside a minItems above 1, or in a tuple")
    if every("contains", parts) and placed:
        raise unenforceable("contains in a tuple")

    def schemas_at(place: int) -> list[Schema]:
        return [firsts[place] if place < len(firsts) else later for firsts, later in layouts]

    firsts = [inner(schemas_at(place), str(place)) for place in range(placed)]
    later = inner(schemas_at(placed), "items") if most is None or most > placed else NOTHING
    others = repeat(sequence(_COMMA, later))
    contained = [
        sequence(repeat(sequence(later, _COMMA)), inner([*schemas_at(0), wanted], "contains"), others)
        for wanted in every("contains", parts)
    ]

    def up_to(most: int | None) -> Expression:
        return sequence(literal("["), both(_items(firsts or [later], later, least, most), *contained), literal("]"))

    return limited(up_to, most)


def layout_of(part: Values, document: Document) -> tuple[list[Schema], Schema]:
    """Returns the schemas of an array's first items, and that of the later ones."""
    items = part.get("items", True)
    if isinstance(items, list):
        return items, part.get("additionalItems", True)
    if "prefixItems" in part and not document.knows("prefixItems"):
        raise unenforceable("prefixItems under an older $schema")
    return part.get("prefixItems", []), items


def _items(firsts: list[Expression], later: Expression, least: int, most: int | None) -> Expression:
    if most is not None and least > most:
        return NOTHING
    firsts = firsts[:most]
    rest = repeat(sequence(_COMMA, later), max(least - len(firsts), 0), None if most is None else most - len(firsts))
    for place, item in reversed(list(enumerate(firsts))):
        rest = sequence(_COMMA if place else EMPTY, item, rest)
        if place >= least:
            rest = optional(rest)
    return rest


def objects(parts: Parts, document: Document, inner: InnerFn) -> Expression:
    """Matches the objects that all the parts allow, with the named properties first and in order."""
    names = property_names(parts, document)
    least, most = counts("Properties", parts)
    unnamed = _unnamed_member(parts, names, inner) if has_free_keys(parts, document) else NOTHING
    if unnamed is not NOTHING and least > len(names) + 1:  # Free keys may repeat, so only one is sure to count.
        raise unenforceable("a minProperties above the number of its properties")

    members = {}
    for name in names:
        is_allowed = all(document.accepts(each, name) for each in every("propertyNames", parts))
        schemas = [each for part in parts for each in schemas_of_property(name, part)]
        members[name] = sequence(scalars.constants([name]), _COLON, inner(schemas, name)) if is_allowed else NOTHING
    required = {name for listed in every("required", parts) for name in listed}

    def up_to(most: int | None) -> Expression:
        return sequence(literal("{"), _members(members, required, unnamed, least, most), literal("}"))

    return limited(up_to, None if unnamed is NOTHING and most is not None and most >= len(names) else most)


def property_names(parts: Parts, document: Document) -> list[str]:
    """Returns the properties that the parts name."""
    listed = [*every("properties", parts), *(_listed_keys(parts, document) or []), *every("required", parts)]
    return list(dict.fromkeys(name for names in listed for name in names if isinstance(name, str)))


def has_free_keys(parts: Parts, document: Document) -> bool:
    """Tells whether other properties are written too: if the parts describe them, or name none that can be."""
    if _listed_keys(parts, document):
        return False
    are_described = any(isinstance(each, dict) and each for each in every("additionalProperties", parts))
    named = [schema for properties in every("properties", parts) for schema in properties.values()]
    has_none = all(schema is False for schema in named) and not any(every("required", parts))
    return has_none or are_described or any(every("patternProperties", parts))


def _listed_keys(parts: Parts, document: Document) -> list[list[object]]:
    schemas = [each for each in every("propertyNames", parts) if isinstance(each, dict)]
    targets = map(document.target, every("$ref", schemas))
    return every("enum", [each for each in (*schemas, *targets) if isinstance(each, dict)])


def schemas_of_property(name: str, part: Values) -> list[Schema]:
    """Returns what one part asks of a property."""
    schemas = [part["properties"][name]] if name in part.get("properties", {}) else []
    for pattern, schema in part.get("patternProperties", {}).items():
        if not matches(patterns.lacking(pattern), map(ord, name)):
            schemas.append(schema)
    return schemas or [part.get("additionalProperties", True)]


def _unnamed_member(parts: Parts, names: list[str], inner: InnerFn) -> Expression:
    """Matches a key that is none of the names, with a value that fits the patterns which that key has."""
    key_patterns = list(dict.fromkeys(pattern for each in every("patternProperties", parts) for pattern in each))
    if len(key_patterns) > _MOST_KEY_PATTERNS:
        raise unenforceable(f"over {_MOST_KEY_PATTERNS} patternProperties in one object")
    keys = [scalars.quoted(repeat(ANY_CHARACTER, 1)), other_than(scalars.constants(names))]
    if key_schemas := every("propertyNames", parts):
        keys.append(inner([*key_schemas, {"type": "string"}], "propertyNames"))

    options = []
    for count in range(len(key_patterns) + 1):
        for found in itertools.combinations(key_patterns, count):
            texts = (patterns.holding(each) if each in found else patterns.lacking(each) for each in key_patterns)
            schemas = []
            for part in parts:
                by_pattern = [schema for each, schema in part.get("patternProperties", {}).items() if each in found]
                schemas += by_pattern or [part.get("additionalProperties", True)]
            key = both(*keys, *map(scalars.quoted, texts))
            options.append(sequence(key, _COLON, inner(schemas, "additionalProperties")))
    return either(*options)


def _members(
    named: Mapping[str, Expression], required: Collection[str], unnamed: Expression, least: int, most: int | None
) -> Expression:
    """Works back from the end. `rest` has what may follow, by the number of members so far, as far as that matters."""
    counted = max(least, 1) if most is None else max(min(most, len(named)), 1)
    if len(named) * counted > _MOST_WAYS_TO_COUNT:
        raise TooLargeError("The schema counts too many properties. Leave out minProperties and maxProperties.")

    def last_members(count: int) -> Expression:
        needed = max(least - count, 0)
        room = None if most is None else most - count
        if needed > 1 or (room is not None and room < 0):
            return NOTHING
        return repeat(sequence(_COMMA, unnamed), needed, room) if count else _items([unnamed], unnamed, needed, room)

    rest = [last_members(count) for count in range(counted + 1)]
    for name, member in reversed(list(named.items())):
        following = rest
        rest = []
        for count in range(counted + 1):
            written = sequence(_COMMA if count else EMPTY, member, following[min(count + 1, counted)])
            rest.append(
                either(NOTHING if count == most else written, NOTHING if name in required else following[count])
            )
    return rest[0]
