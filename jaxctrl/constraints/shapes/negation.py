"""The ways in which a value can break a schema, for `not`, `oneOf` and `if`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from jaxctrl.constraints.shapes import containers
from jaxctrl.constraints.shapes.documents import TYPES, Document, Schema, types_of
from jaxctrl.constraints.shapes.parts import FRACTIONAL, NOT_AMONG, NOT_PATTERN, Parts
from jaxctrl.constraints.shapes.scalars import limits_in
from jaxctrl.settings import Values

DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")

_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}
_WITHOUT_AN_OPPOSITE = {
    "format": "string",
    "multipleOf": "number",
    "uniqueItems": "array",
    "propertyNames": "object",
    "unevaluatedItems": "array",
    "unevaluatedProperties": "object",
}


class Unwritable(NamedTuple):
    """A way to break a `keyword`, for values of one type, that no schema of ours can say."""

    keyword: str
    type: str


def violations(schema: Schema, beside: Parts, document: Document) -> Iterator[Schema | Unwritable]:
    """Yields schemas whose values together are those that this one rejects, of all that the parts `beside` it allow."""
    if isinstance(schema, bool):
        yield not schema
        return
    if "$ref" in schema:
        yield from violations(document.target(schema["$ref"]), beside, document)
        if not document.knows("dependentSchemas"):  # Older drafts ignore what stands beside it.
            return
    yield from _of_value(schema, document)
    yield from _of_scalars(schema)
    yield from _of_arrays(schema, document)
    yield from _of_objects(schema, beside, document)
    for part in schema.get("allOf", ()):
        yield from violations(part, beside, document)
    yield from _of_logic(schema, document)
    for noun, name in _COUNTED.items():
        if least := schema.get(f"min{noun}"):
            yield {"type": name, f"max{noun}": least - 1}
        if f"max{noun}" in schema:
            yield {"type": name, f"min{noun}": schema[f"max{noun}"] + 1}
    yield from (Unwritable(keyword, name) for keyword, name in _WITHOUT_AN_OPPOSITE.items() if schema.get(keyword))


def _of_value(schema: Values, document: Document) -> Iterator[Schema | Unwritable]:
    allowed = types_of(schema)
    has_only_integers = "integer" in allowed and "number" not in allowed
    if others := [name for name in TYPES if name not in allowed and not (has_only_integers and name == "number")]:
        yield {"type": others}
    if has_only_integers:
        yield {"type": "number", FRACTIONAL: True}

    lists = [schema["enum"]] if "enum" in schema else []
    if "const" in schema and document.knows("const"):
        lists.append([schema["const"]])
    for values in lists:
        kinds = {
            name for name, kind in (("array", list), ("object", dict)) if any(isinstance(each, kind) for each in values)
        }
        yield {NOT_AMONG: values, "type": [name for name in TYPES if name not in kinds]}
        yield from (Unwritable("a constant array or object", name) for name in kinds)


def _of_scalars(schema: Values) -> Iterator[Schema]:
    if "pattern" in schema:
        yield {"type": "string", NOT_PATTERN: schema["pattern"]}
    for keyword, opposite in (("minimum", "maximum"), ("maximum", "minimum")):
        for value, is_exclusive in limits_in(schema, keyword):
            yield {"type": "number", opposite if is_exclusive else f"exclusive{opposite.title()}": value}


def _of_arrays(schema: Values, document: Document) -> Iterator[Schema | Unwritable]:
    firsts, later = containers.layout_of(schema, document)
    if firsts:
        yield Unwritable("a tuple", "array")
    elif later not in (True, {}):
        yield {"type": "array", "contains": {"not": later}}
    if "contains" in schema and document.knows("contains"):
        is_counted = schema.keys() & {"minContains", "maxContains"}
        yield (
            Unwritable("minContains", "array")
            if is_counted
            else {"type": "array", "items": {"not": schema["contains"]}}
        )


def _of_objects(schema: Values, beside: Parts, document: Document) -> Iterator[Schema | Unwritable]:
    for name in schema.get("required", ()):
        yield {"type": "object", "properties": {name: False}}
    for name in dict.fromkeys([*schema.get("properties", ()), *containers.property_names(beside, document)]):
        for inner in containers.schemas_of_property(name, schema):
            if inner not in (True, {}):
                yield {"type": "object", "required": [name], "properties": {name: {"not": inner}}}
    if containers.has_free_keys(beside, document):
        for keyword in ("additionalProperties", "patternProperties"):
            if schema.get(keyword, True) not in (True, {}):
                yield Unwritable(keyword, "object")
    for keyword in filter(document.knows, DEPENDENCIES):
        for name, needed in schema.get(keyword, {}).items():
            yield {"type": "object", "required": [name], "not": as_schema(needed)}


def _of_logic(schema: Values, document: Document) -> Iterator[Schema]:
    if "not" in schema:
        yield schema["not"]
    for keyword in schema.keys() & {"anyOf", "oneOf"}:
        yield {"allOf": [{"not": branch} for branch in schema[keyword]]}
    yield from ({"allOf": list(pair)} for pair in itertools.combinations(schema.get("oneOf", ()), 2))
    if "if" in schema and document.knows("if"):
        yield {"allOf": [schema["if"], {"not": schema.get("then", True)}]}
        yield {"allOf": [{"not": schema["if"]}, {"not": schema.get("else", True)}]}


def as_schema(dependency: Schema | list[str]) -> Schema:
    """Returns what a property's dependency asks for, which may be just a list of other properties."""
    return {"required": dependency} if isinstance(dependency, list) else dependency
