"""A JSON schema as a document: whether it is one, where its references lead, and what it accepts."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias, cast

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from jaxctrl.constraints.shapes import ecma
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.settings import Values

Json: TypeAlias = bool | int | float | str | list["Json"] | dict[str, "Json"] | None
Schema: TypeAlias = Values | bool


TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")


class Document:
    """A whole schema. Nothing is ever fetched: a reference must lead to a place in it."""

    def __init__(self, root: Schema) -> None:
        draft = root.get("$schema", "") if isinstance(root, dict) else ""
        require(
            isinstance(draft, str) and "draft-03" not in draft, "Give $schema as draft 4 or later, or leave it out."
        )
        kind = jsonschema.validators.validator_for(root)
        try:
            kind.check_schema(root, format_checker=None)  # Its check of patterns is Python's.
        except jsonschema.SchemaError as error:
            place = "/".join(map(str, error.absolute_path))
            raise JaxctrlError(f"The schema is not valid at /{place}: {error.message:.200}. Correct it.") from None
        for inner in list(_dictionaries(root))[1:]:
            rebases = isinstance(name := inner.get("$id", inner.get("id")), str) and not name.startswith("#")
            require(
                not (rebases and any("$ref" in each for each in _dictionaries(inner))),
                f"The schema has a $ref inside the part with the id {name!r}, which we cannot follow. Remove that id.",
            )
        self._validator = jsonschema.validators.extend(kind, {"pattern": _pattern})(
            root, registry=referencing.Registry()
        )
        specification = referencing.jsonschema.specification_with(kind.ID_OF(kind.META_SCHEMA))
        self._resolver = referencing.Registry[Schema]().resolver_with_root(specification.create_resource(root))

    def knows(self, keyword: str) -> bool:
        """Tells whether the document's draft has a keyword."""
        return keyword in self._validator.VALIDATORS

    def target(self, reference: str) -> Schema:
        """Returns the schema that a reference leads to."""
        try:
            return self._resolver.lookup(reference).contents
        except referencing.exceptions.Unresolvable:
            raise _lost(reference) from None

    def accepts(self, schema: Schema, value: Json) -> bool:
        """Tells whether a value is valid under a part of the document."""
        try:
            return self._validator.evolve(schema=schema).is_valid(value)
        except referencing.exceptions.Unresolvable as error:
            raise _lost(error.ref) from None
        except re.error as error:
            raise JaxctrlError(f"A constant cannot be checked against {error.pattern!r:.80}. Reword that.") from None

    def accepts_all(self, schemas: Iterable[Schema], value: Json) -> bool:
        """Tells whether a value is valid under each of some parts."""
        return all(self.accepts(schema, value) for schema in schemas)

    def drop_repeats(self, value: Json) -> bool:
        """Changes a value so that no array with `uniqueItems` repeats an item. Returns whether there was any."""
        has_changed = False
        while items := next(_repeating(self._validator.iter_errors(value)), None):
            distinct: list[Json] = []
            for item in items:
                if not self.accepts({"enum": distinct}, item):
                    distinct.append(item)
            items[:] = distinct
            has_changed = True
        return has_changed


def _pattern(validator: object, pattern: str, value: Json, schema: Schema) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not re.search(ecma.as_python(pattern), value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _repeating(errors: Iterable[jsonschema.ValidationError]) -> Iterator[list[Json]]:
    for error in errors:
        if error.validator == "uniqueItems":
            yield cast(list[Json], error.instance)
        yield from _repeating(error.context)


def types_of(schema: Values) -> set[str]:
    """Returns the types that a schema allows."""
    given = schema.get("type", TYPES)
    types = {given} if isinstance(given, str) else set(given)
    return types | {"integer"} if "number" in types else types


def _lost(reference: str) -> JaxctrlError:
    return JaxctrlError(f"The $ref {reference!r} leads to no place in the schema. Copy what it means into $defs.")


def _dictionaries(value: object) -> Iterator[Values]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _dictionaries(inner)
