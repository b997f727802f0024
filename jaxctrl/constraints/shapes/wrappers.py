"""Finds the schema in what other tools save: OpenAI's `response_format`, or the definition of a tool."""

from collections.abc import Mapping

from jaxctrl.errors import require

_HOLDERS = ("response_format", "json_schema", "function", "schema", "parameters", "input_schema", "inputSchema")
_OF_A_WRAPPER = ("json_schema", "json_object", "function")
_CONSTRAINING = {
    "$ref", "$dynamicRef", "$recursiveRef", "type", "enum", "const", "allOf", "anyOf", "oneOf", "not", "if",
    "properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties",
    "maxProperties", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties",
    "items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems",
    "pattern", "format", "minLength", "maxLength",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
}  # fmt: skip


def unwrapped(given: Mapping[str, object]) -> Mapping[str, object]:
    """Returns the schema itself, and refuses an object in which nothing constrains a value."""
    constraining = given.keys() & _CONSTRAINING
    if given.get("type") in _OF_A_WRAPPER:
        constraining.remove("type")
    if constraining:
        return given
    for name in _HOLDERS:
        if isinstance(inner := given.get(name), Mapping):
            return unwrapped(inner)
    require(
        given.get("type") == "json_object",
        f"Nothing in the schema constrains a value: {f'its keys are {list(given)!r:.80}' if given else 'it is empty'}. "
        'Give a JSON Schema and not an example, like {"type": "object", "properties": {"city": {"type": "string"}}}.',
    )
    return {"type": "object"}
