"""The schema of what a pydantic model really accepts. Its own JSON schema says less than its validation checks."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jaxctrl.constraints.shapes import formats
from jaxctrl.constraints.shapes.parts import DECIMALS, unenforceable
from jaxctrl.settings import Values

_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_KEYS = {"integer": r"^(0|-?[1-9][0-9]{0,17})$", "number": r"^-?(0|[1-9][0-9]{0,8})(\.[0-9]{1,6})?$"}
_DAY = datetime.timedelta(days=1)


def enforced_schema(model: type[pydantic.BaseModel]) -> Values:
    """Returns a schema whose values pass the model's types and constraints, or refuses one that it cannot say."""
    return model.model_json_schema(schema_generator=_Enforcing)


class _Enforcing(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        _refuse_limits(result, "a value of this type")  # It passes on by their own names those that it cannot say.
        return result

    def date_schema(self, schema: core_schema.DateSchema) -> JsonSchemaValue:
        today = datetime.date.today()
        firsts = [schema.get("ge"), schema["gt"] + _DAY if "gt" in schema else None]
        lasts = [schema.get("le"), schema["lt"] - _DAY if "lt" in schema else None]
        firsts.append(today + _DAY if schema.get("now_op") == "future" else None)
        lasts.append(today - _DAY if schema.get("now_op") == "past" else None)
        return super().date_schema(schema) | {
            "formatMinimum": max(filter(None, firsts), default=datetime.date.min).isoformat(),
            "formatMaximum": min(filter(None, lasts), default=datetime.date.max).isoformat(),
        }

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _with_zone(f"{formats.DATE}T{formats.LOCAL_TIME}", schema, "a datetime")

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _with_zone(formats.LOCAL_TIME, schema, "a time")

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        _refuse_limits(schema, "a timedelta")
        return {"type": "string", "format": "duration"}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        own: Values = dict(schema)
        result: Values = {"type": "number"} | {word: float(own[name]) for name, word in _LIMITS.items() if name in own}
        if "multiple_of" in own:
            result["multipleOf"] = float(own["multiple_of"])
        if "max_digits" in own:
            decimals = own.get("decimal_places", min(own["max_digits"] // 2, 6))
            beyond = 10 ** (own["max_digits"] - decimals)
            return result | {DECIMALS: decimals, "allOf": [{"exclusiveMinimum": -beyond, "exclusiveMaximum": beyond}]}
        return result | {DECIMALS: own["decimal_places"]} if "decimal_places" in own else result

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or []))
        return super().url_schema(schema) | ({"pattern": f"^({schemes}):"} if schemes else {})

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        result = super().dict_schema(schema)
        keys = self.resolve_ref_schema(self.generate_inner(schema["keys_schema"])) if "keys_schema" in schema else {}
        if "patternProperties" in result:  # It would let other keys pass.
            result["additionalProperties"] = False
        if not keys or keys.get("type") == "string":
            return result
        if keys.keys() == {"type"} and keys["type"] in _KEYS:
            return result | {"propertyNames": {"pattern": _KEYS[keys["type"]]}}
        raise unenforceable("a dict whose keys are neither strings nor plain numbers")

    def json_schema(self, schema: core_schema.JsonSchema) -> JsonSchemaValue:
        raise unenforceable("a field of the type Json")

    def complex_schema(self, schema: core_schema.ComplexSchema) -> JsonSchemaValue:
        raise unenforceable("a complex number")


def _with_zone(local: str, schema: Mapping[str, object], what: str) -> JsonSchemaValue:
    _refuse_limits(schema, what)
    zones: dict[object, str] = {None: f"{formats.ZONE}?", "aware": formats.ZONE, "naive": ""}
    if schema.get("tz_constraint") not in zones:
        raise unenforceable(f"a fixed zone on {what}")
    return {"type": "string", "pattern": f"^{local}{zones[schema.get('tz_constraint')]}$"}


def _refuse_limits(schema: Mapping[str, object], what: str) -> None:
    if names := [name for name in (*_LIMITS, "now_op") if name in schema]:
        raise unenforceable(f"the limit {names[0]} on {what}")
