"""A JSON schema as a document: whether it is one, where its references lead, and what it accepts."""

from collections.abc import Iterator
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from jaxctrl.errors import JaxctrlError, require

Schema = Any
"""A dictionary, or True or False."""

TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")

_NUMBERS = {"number", "integer"}


class Document:
    """Nothing is ever fetched: a reference must lead to a place in the document."""

    def __init__(self, root: Schema) -> None:
        draft = root.get("$schema", "") if isinstance(root, dict) else ""
        require(
            isinstance(draft, str) and "draft-03" not in draft, "Give $schema as draft 4 or later, or leave it out."
        )
        kind = jsonschema.validators.validator_for(root)
        try:
            kind.check_schema(root)
        except jsonschema.SchemaError as error:
            place = "/".join(map(str, error.absolute_path))
            raise JaxctrlError(f"The schema is not valid at /{place}: {error.message:.200}. Correct it.") from None
        for inner in list(_dictionaries(root))[1:]:
            rebases = isinstance(name := inner.get("$id", inner.get("id")), str) and not name.startswith("#")
            require(
                not (rebases and any("$ref" in each for each in _dictionaries(inner))),
                f"The schema has a $ref inside the part with the id {name!r}, which we cannot follow. Remove that id.",
            )
        self._validator = kind(root, registry=referencing.Registry())
        specification = referencing.jsonschema.specification_with(kind.ID_OF(kind.META_SCHEMA))
        self._resolver = referencing.Registry[Any]().resolver_with_root(specification.create_resource(root))

    def knows(self, keyword: str) -> bool:
        """Whether the document's draft has it."""
        return keyword in self._validator.VALIDATORS

    def target(self, reference: str) -> Schema:
        try:
            return self._resolver.lookup(reference).contents
        except referencing.exceptions.Unresolvable:
            raise _lost(reference) from None

    def accepts(self, schema: Schema, value: Any) -> bool:
        try:
            return self._validator.evolve(schema=schema).is_valid(value)
        except referencing.exceptions.Unresolvable as error:
            raise _lost(error.ref) from None

    def violations(self, schema: Schema) -> Iterator[Schema]:
        """Simple schemas, each of whose values this one rejects."""
        if isinstance(schema, bool):
            yield not schema
            return
        if "$ref" in schema:  # Older drafts ignore what stands beside it.
            yield from self.violations(self.target(schema["$ref"]))
            return
        values = [schema["const"]] if "const" in schema and self.knows("const") else schema.get("enum")
        of_values = {name for name in TYPES if any(self.accepts({"type": name}, value) for value in values or ())}
        for allowed in (types_of(schema), set(TYPES) if values is None else of_values):
            if others := [
                name for name in TYPES if name not in allowed | (_NUMBERS if allowed & _NUMBERS else allowed)
            ]:
                yield {"type": others}
        for name in schema.get("required", ()):
            yield {"type": "object", "properties": {name: False}}
        for name, inner in schema.get("properties", {}).items():
            yield {"type": "object", "required": [name], "properties": {name: {"not": inner}}}
        for part in schema.get("allOf", ()):
            yield from self.violations(part)


def types_of(schema: dict[str, Any]) -> set[str]:
    given = schema.get("type", TYPES)
    types = {given} if isinstance(given, str) else set(given)
    return types | {"integer"} if "number" in types else types


def _lost(reference: str) -> JaxctrlError:
    return JaxctrlError(f"The $ref {reference!r} leads to no place in the schema. Copy what it means into $defs.")


def _dictionaries(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _dictionaries(inner)
