"""Schemas against `jsonschema`: what their tables write is valid, and what is valid can be written."""

import json
from unittest import mock

import hypothesis
import jsonschema
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxctrl
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.shapes import derivatives, numbers, scalars
from jaxctrl.constraints.shapes.numbers import Limit
from jaxctrl.constraints.shapes.shape import shape_of
from tests.constraints.checker import holds
from tests.constraints.walks import Tables, assert_valid, seeded

LIMITS = st.sampled_from([-120, -1, -0.25, 0, 0.1, 7, 19.99, 100, 1e3])


@seeded(30)
@hypothesis.given(LIMITS, LIMITS, st.booleans(), st.booleans())
def test_numbers_are_exactly_those_within_the_limits(low, high, is_open, are_whole):
    expression = numbers.numbers([Limit(low, is_open)], [Limit(high, is_open)], 0 if are_whole else 20)
    near = [f"{limit + step:.{places}f}" for limit in (low, high) for step, places in [(-1e-9, 9), (0, 2), (0.01, 2)]]
    for text in [*map(str, range(-130, 130)), "999", "1000", "1001", *near]:
        is_inside = low < float(text) < high if is_open else low <= float(text) <= high
        assert derivatives.matches(expression, text.encode()) == (is_inside and not (are_whole and "." in text)), text
    for text in [f"{sign}{digits}e{power}" for sign in ("", "-") for digits in (1, 9.99) for power in range(-3, 4)]:
        is_inside = low < float(text) < high if is_open else low <= float(text) <= high
        assert is_inside or not derivatives.matches(expression, text.encode()), text
    assert not any(derivatives.matches(expression, text.encode()) for text in ("007", "1.", ".5", "-0", "-", "", "1e"))


def some_of(**keywords):
    return st.fixed_dictionaries({}, optional=keywords)


def compound(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    names = st.sampled_from(["a", 'b"', "é"])
    counts = st.integers(0, 3)
    return st.one_of(
        some_of(
            properties=st.dictionaries(names, inner, max_size=3),
            required=st.lists(names, unique=True),
            additionalProperties=inner | st.just(False),
            patternProperties=st.dictionaries(st.sampled_from(["^a", "x"]), inner),
            maxProperties=counts,
        ),
        some_of(items=inner, prefixItems=several, minItems=counts, maxItems=counts, uniqueItems=st.booleans()),
        some_of(items=inner, contains=inner, maxItems=counts),
        st.dictionaries(st.sampled_from(["anyOf", "allOf", "oneOf"]), several, min_size=1, max_size=1),
        st.dictionaries(st.sampled_from(["not", "if", "then", "else"]), inner),
    )


SCALARS = st.one_of(
    some_of(type=st.sampled_from(["integer", "number", ["null", "boolean"]]), minimum=LIMITS, exclusiveMaximum=LIMITS),
    some_of(minLength=st.integers(0, 3), maxLength=st.integers(0, 4), pattern=st.sampled_from(['^a|"$', r"\d"])),
    st.fixed_dictionaries({"enum": st.lists(st.sampled_from(["a", "\n", 1, 0.5, None, [1], {"a": "é"}]), min_size=1)}),
)


@seeded(50)
@hypothesis.given(st.recursive(SCALARS, compound, max_leaves=5), st.booleans())
def test_every_text_is_valid_under_its_schema(schema, is_sentencepiece):
    try:
        with mock.patch("jaxctrl.constraints.shapes.schemas.MOST_LEVELS", 1):
            written = Tables(is_sentencepiece, schema=schema).walks()
    except jaxctrl.JaxctrlError:
        written = []
    hypothesis.assume(written)
    assert_valid(schema, written)


def logic(inner):
    several = st.lists(inner, min_size=2, max_size=3)
    return st.dictionaries(
        st.sampled_from(["anyOf", "allOf", "oneOf"]), several, min_size=1, max_size=1
    ) | st.dictionaries(st.sampled_from(["not", "if", "then", "else"]), inner, min_size=1)


VALUES = [None, True, "", "a", "a1", "bcd", 'xyzw"', "\n", -200, -1, 0, 1, 7, 40, 0.5, -0.25, 19.99, 1234.5]


@seeded(150)
@hypothesis.given(st.recursive(SCALARS, logic, max_leaves=5))
def test_no_branch_of_logic_is_lost(inner):
    schema = {"type": ["null", "boolean", "string", "number"], "allOf": [inner]}
    valid = list(filter(jsonschema.Draft202012Validator(schema).is_valid, VALUES))
    hypothesis.assume(valid)
    expression = shape_of(Shapes.of({"schema": schema}), reads_files=False).expression()
    assert [value for value in VALUES if derivatives.matches(expression, scalars.codes_of(value))] == valid


TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}, "required": ["kids"]}
PETS = [{"properties": {"pet": {"const": pet}, "age": {"type": "integer"}}, "required": ["pet"]} for pet in "cd"]
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
BY_AGE = {
    "properties": {"age": {"type": "integer"}, "guardian": {"type": "string"}},
    "if": {"properties": {"age": {"maximum": 17}}},
    "then": {"required": ["guardian"]},
}
BY_PATTERN = {"oneOf": [{"type": "string", "pattern": "^a"}, {"type": "string", "pattern": "^b"}, {"type": "null"}]}
LISTS = {"oneOf": [{"type": "array", "items": {"type": kind}} for kind in ("string", "integer")]}
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
ZOD_RECORD = {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "number"}}
COUNTED = {"type": "array", "maxItems": 3, "items": {"type": "array", "maxItems": 2, "items": {"maxLength": 2}}}


@pytest.mark.parametrize(
    ("schema", "writable", "unwritable"),
    [
        (TREE, [{"kids": [{"kids": []}, {"kids": [{"kids": [{"kids": [{"kids": []}]}]}]}]}], [{}]),
        ({"oneOf": PETS}, [{"pet": "d", "age": -3}], [{"pet": "e"}]),
        ({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"b": None}], [{"a": 1, "b": 1}]),
        ({"properties": {"a": {"const": 1}, "b": {}}, "dependentRequired": {"a": ["b"]}}, [{"b": 2}], [{"a": 1}]),
        ({"properties": {"a": {"enum": [1]}, "b": {"enum": [3]}}, "minProperties": 2}, [{"a": 1, "b": 3}], [{"a": 1}]),
        ({"patternProperties": {"^b": {"const": 3}}, "additionalProperties": False}, [{"b1": 3, "b2": 3}], [{"a": 3}]),
        ({"properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2}}, [{"a": 1, "ab": 2}], [{"a": 2}]),
        ({"type": "integer", "multipleOf": 7, "minimum": -8, "maximum": 20}, [14], [15]),
        (DRAFT_4 | {"items": [{"minimum": 0, "exclusiveMinimum": True}], "additionalItems": False}, [[0.5]], [[0]]),
        (BY_AGE, [{"age": 40}, {"age": 9, "guardian": "Jo"}], [{"age": 9}]),
        (BY_PATTERN, ["a", "bb", None], ["c"]),
        (LISTS, [["a", "b"], [1]], [[], ["a", 1]]),
        ({"type": "object"}, [{"a": {"b": [{"c": [1, "x"]}]}, "[": "]"}], [[]]),
        ({"type": "number", "minimum": 0}, [6.02e23, 1e-05, 37.7749295, 0.1 + 0.2], [-1e-05]),
        ({"enum": ["a\fb", "\x01", "é\\"]}, ["a\fb", "\x01", "é\\"], ["a"]),
        ({"type": "string", "maxLength": 2000}, ["é\n" * 1000], ["é\n" * 1000 + "a"]),
        ({"type": "array", "items": {"const": 1}, "maxItems": 100}, [[1] * 100], [[1] * 101]),
        (COUNTED, [[["a", "ab"], [], ["ab", "é"]]], [[["a", "a", "a"]], [[], [], [], []], [["a", "abc"]]]),
        ({"anyOf": [{"maxLength": 2}, {"maxLength": 4, "pattern": "^x"}]}, ["ab", "xbcd"], ["abc", "xbcde"]),
        ({"type": "string", "maxLength": 5, "pattern": "ab$"}, ["xyzab"], ["wxyzab"]),
        ({"format": "date"}, ["2024-02-29"], ["2023-02-29"]),
        ({"format": "date-time"}, ["2024-05-01T10:00:00.000Z"], ["2024-05-01"]),
        ({"format": "duration"}, ["P3DT4H", "PT90M"], ["P"]),
        ({"format": "email"}, ["jo@Example.com", "first.last@example.technology"], ["jo@"]),
        ({"format": "email", "pattern": ZOD_EMAIL}, ["o'neil+x@example.org"], ["a..b@example.org"]),
        ({"format": "uri"}, ["https://Example.com:8443/a%20b?q=1&r=2#top", "mailto:jo@example.com"], ["a b"]),
        ({"format": "uuid"}, ["C232AB00-9414-11ec-b3c8-9f6bdeced846"], ["c232ab00"]),
        ({"format": "ipv4"}, ["192.0.2.255"], ["192.0.2.256"]),
        ({"format": "ipv6"}, ["2001:db8::1", "::"], ["1::2::3"]),
        ({"format": "starts_with", "pattern": "^ab.*"}, ["abc"], ["b"]),
        (ZOD_RECORD, [{"a": 1, "b": 2.5}], [{"a": "x"}]),
    ],
)  # fmt: skip
def test_each_keyword_holds_and_leaves_what_it_should(schema, writable, unwritable):
    tables = Tables(schema=schema)
    assert_valid(schema, tables.walks())
    assert list(filter(tables.can_write, writable + unwritable)) == writable


def test_a_limit_takes_no_states():
    def nodes(limit):
        strings = {name: {"type": "string", "maxLength": limit} for name in "abcdefgh"}
        return np.count_nonzero(Tables(schema={"properties": strings}).automaton.first_edges)

    assert nodes(255) == nodes(30_000) < 300


def test_an_enums_tables_grow_with_its_length():
    def edges(count):
        labels = [f"{number * 7919 % 10007:x} {number * 104729 % 99991:x}" for number in range(count)]
        tables = Tables(schema={"enum": labels})
        assert tables.can_write(labels[-1])
        return tables.automaton.last_edges.max()

    assert edges(2000) < 12 * edges(200)


def test_words_count_in_the_strings_of_a_schema_and_not_in_its_keys():
    parts = {"star": {"enum": ["star", "lake", "the\nlake"]}, "fox": {"type": "string", "pattern": "^(fox|star| )*$"}}
    schema = {"properties": parts, "required": ["star", "fox"]}
    written = Tables(schema=schema, require="fox", ban="star, the lake").walks()
    for value in map(json.loads, written):
        assert value["star"] == "lake"
        assert holds(value["fox"], "fox")
        assert not holds(value["fox"], "star")
    assert len(set(written)) > 3


def test_required_words_find_the_string_that_has_room():
    strings = {"short": {"maxLength": 3}, "long": {"type": "array", "items": {"maxLength": 12}, "maxItems": 3}}
    schema = {"properties": strings, "required": ["short"]}
    written = Tables(schema=schema, require="stars").walks(spare=100)
    assert_valid(schema, written)
    assert all(holds(" ".join(json.loads(text)["long"]), "stars") for text in written)


def test_repeats_are_dropped_from_an_array_of_unique_items():
    schema = {"anyOf": [{"type": "array", "items": {"enum": [1, True, "é"]}, "uniqueItems": True}, {"type": "null"}]}
    tables = Tables(schema=schema)
    assert tables.shape.finished('["é", 1, true, "é", 1]') == '["é", 1, true]'
    assert_valid(schema, tables.walks())


CITY = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.mark.parametrize(
    "saved",
    [
        {"name": "x", "strict": True, "schema": CITY},
        {"name": "x", "description": "y", "parameters": CITY},
        {"type": "function", "function": {"name": "x", "parameters": CITY}},
        {"type": "json_schema", "json_schema": {"name": "x", "schema": CITY}},
        {"name": "x", "input_schema": CITY},
    ],
)
def test_a_schema_is_found_in_another_tools_wrapper(saved):
    assert shape_of(Shapes.of({"schema": saved}), reads_files=False).recorded == CITY


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{'a': 1}", "not valid JSON"),
        ("a.json", "cannot name a file"),
        ({"city": "Paris"}, "Nothing in the schema constrains"),
        ({"title": "City", "city": {"type": "string"}}, "Nothing in the schema constrains"),
        ({"type": "text"}, "not valid at /type"),
        ({"maximum": float("nan")}, "cannot be written as JSON"),
        ({"items": {"contains": {}, "minContains": 2}}, "has minContains"),
        ({"type": "array", "uniqueItems": True, "minItems": 2}, "has uniqueItems"),
        ({"format": "colour"}, "the format 'colour'"),
        ({"$ref": "other.json"}, "leads to no place"),
        ({"enum": [[1]], "items": {"$ref": "other.json"}}, "leads to no place"),
        ({"type": "string", "oneOf": [{"format": "date"}, {"minLength": 2}]}, "format under not, oneOf or if"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "No value"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        Tables(schema=schema)
