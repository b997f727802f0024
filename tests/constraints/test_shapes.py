"""Patterns and schemas against `re` and `jsonschema`, by random walks through their tables."""

import functools
import itertools
import json
import re

import hypothesis
import jsonschema
import numpy as np
import pytest
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

import jaxctrl
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.rules import Context, Rules
from jaxctrl.constraints.shapes import expressions, patterns, scalars
from jaxctrl.constraints.shapes.shape import shape_of
from jaxctrl.core.decoding.automaton import NEVER, START
from tests import helpers
from tests.constraints.checker import holds
from tests.models.trained_tokenizers import trained

VOCAB = 400


def seeded(examples):
    return hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )


@functools.cache
def compiler(is_sentencepiece=False):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained(is_sentencepiece), bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(['": "', '",', '"}', "\\n", "0.", "東"])
    model = jaxctrl.GPT2.from_params(helpers.random_state_dict(VOCAB), helpers.CONFIG | {"vocab_size": VOCAB})
    return Compiler(jaxctrl.Pretrained(model, tokenizer))


def walks(is_sentencepiece=False, require=(), ban=(), **shape):
    """Texts of random tokens, with no token to spare and with many."""
    own, rng = compiler(is_sentencepiece), np.random.default_rng(0)
    constraint, fewest = own.compile(
        Rules.of(require, ban).with_shape(shape_of(Shapes.of(shape), reads_files=False)), Context("")
    )
    classes, following = constraint.automata.classes[0, :-1], constraint.automata.following[0]
    distances = constraint.automata.distances[0, :, 0, -1]
    for length in [fewest, fewest + 2, *[fewest + 40] * 6] * (fewest < NEVER):
        node, tokens = START, []
        while (allowed := np.flatnonzero(distances[following[node]] < length - len(tokens))).size:
            ahead = following[node, allowed]
            chosen = rng.choice(allowed[ahead == rng.choice(np.unique(ahead))])
            tokens.append(rng.choice(np.flatnonzero(classes == chosen)))
            node = following[node, chosen]
        yield own.pretrained.decode(tokens)


def matches(expression, text):
    return functools.reduce(expressions.Derivatives().after, text, expression).matches_empty


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "é", ".", r"\d", r"\W", r"\s", "[^a]", "[a1é]", "(?i:A)", "(?s:.)", "(?a:\\w)", ""]),
    lambda inner: (
        st.tuples(inner, inner).map("".join)
        | st.tuples(inner, inner).map("({0[0]}|{0[1]})".format)
        | st.tuples(inner, st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "*?"])).map("({0[0]}){0[1]}".format)
    ),
    max_leaves=6,
)


@seeded(60)
@hypothesis.given(PATTERNS, st.sampled_from(["{}", "^{}", "({})$", "^a$|({})"]), st.booleans())
def test_a_pattern_means_what_it_does_to_re(body, frame, is_sentencepiece):
    whole, inside = patterns.matching(pattern := frame.format(body)), patterns.holding(pattern)
    for text in ("".join(letters) for count in range(4) for letters in itertools.product("aA1é\n", repeat=count)):
        assert matches(whole, text) == bool(re.fullmatch(pattern, text)), text
        assert not matches(inside, text) or (re.search(pattern, text) and re.search(pattern, text, re.ASCII)), text
    written = list(walks(is_sentencepiece, regex=pattern))
    assert written
    assert all(re.fullmatch(pattern, text) and "\ufffd" not in text for text in written), written


LIMITS = st.sampled_from([-120, -1, -0.25, 0, 0.1, 7, 19.99, 100, 1e3])


@seeded(30)
@hypothesis.given(LIMITS, LIMITS, st.booleans(), st.booleans())
def test_numbers_are_exactly_those_within_the_limits(low, high, is_open, are_whole):
    expression = scalars.numbers([scalars.Limit(low, is_open)], [scalars.Limit(high, is_open)], are_whole)
    decimals = [f"{limit + step:.2f}" for limit in (low, high) for step in (-0.01, 0, 0.01)]
    for text in [*map(str, range(-130, 130)), "999", "1000", "1001", *decimals]:
        is_inside = low < float(text) < high if is_open else low <= float(text) <= high
        assert matches(expression, text) == (is_inside and not (are_whole and "." in text)), text
    assert not any(matches(expression, text) for text in ("007", "1.", ".5", "-0", "-", ""))


def some_of(**keywords):
    return st.fixed_dictionaries({}, optional=keywords)


def compound(inner):
    several, names, counts = (
        st.lists(inner, min_size=1, max_size=3),
        st.sampled_from(["a", 'b"', "é"]),
        st.integers(0, 3),
    )
    return st.one_of(
        some_of(
            properties=st.dictionaries(names, inner, max_size=3),
            required=st.lists(names, unique=True),
            additionalProperties=inner | st.just(False),
            maxProperties=counts,
        ),
        some_of(items=inner, prefixItems=several, minItems=counts, maxItems=counts),
        st.dictionaries(st.sampled_from(["anyOf", "allOf", "oneOf"]), several, min_size=1, max_size=1),
        st.dictionaries(st.sampled_from(["not", "if", "then", "else"]), inner),
    )


SCHEMAS = st.recursive(
    st.one_of(
        some_of(
            type=st.sampled_from(["integer", "number", ["null", "boolean"]]), minimum=LIMITS, exclusiveMaximum=LIMITS
        ),
        some_of(minLength=st.integers(0, 3), maxLength=st.integers(0, 4), pattern=st.sampled_from(['^a|"$', r"\d"])),
        st.fixed_dictionaries(
            {"enum": st.lists(st.sampled_from(["a", "\n", 1, 0.5, None, [1], {"a": "é"}]), min_size=1)}
        ),
    ),
    compound,
    max_leaves=5,
)


def assert_valid(schema, written):
    kind = jsonschema.validators.validator_for(schema)
    assert written
    for text in written:
        kind(schema, format_checker=kind.FORMAT_CHECKER).validate(json.loads(text))


@seeded(80)
@hypothesis.given(SCHEMAS, st.booleans())
def test_every_text_is_valid_under_its_schema(schema, is_sentencepiece):
    try:
        written = list(walks(is_sentencepiece, schema=schema))
    except jaxctrl.JaxctrlError:
        written = []
    hypothesis.assume(written)
    assert_valid(schema, written)


TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}, "required": ["kids"]}
PETS = [{"properties": {"pet": {"const": pet}, "age": {"type": "integer"}}, "required": ["pet"]} for pet in "cd"]
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "writable"),
    [
        (TREE, '{"kids": [{"kids": []}, {"kids": [{"kids": []}]}]}'),
        ({"oneOf": PETS}, '{"pet": "d", "age": -3}'),
        ({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"b": null}'),
        ({"properties": {"a": {"const": 1}, "b": {"const": 2}}, "dependentRequired": {"a": ["b"]}}, '{"b": 2}'),
        ({"properties": {"a": {}, "b": {}}, "minProperties": 2}, '{"a": 1, "b": 3}'),
        ({"required": ["a", "b"], "patternProperties": {"b": {"const": 3}}}, '{"a": 1, "b": 3}'),
        ({"type": "object", "additionalProperties": {"type": "boolean"}}, '{"any": true, "other": false}'),
        ({"type": "integer", "multipleOf": 7, "minimum": -8, "maximum": 20}, "14"),
        (DRAFT_4 | {"items": [{"minimum": 0, "exclusiveMinimum": True}], "additionalItems": False}, "[0.5]"),
        ({"format": "date"}, '"2024-02-29"'),
        ({"format": "email"}, '"first.last@example.org"'),
        ({"format": "ipv4"}, '"192.0.2.255"'),
    ],
)  # fmt: skip
def test_each_keyword_holds_and_leaves_what_it_should(schema, writable):
    assert_valid(schema, list(walks(schema=schema)))
    marked = re.sub(r'"([^"]*)"(:?)', lambda match: match[0] if match[2] else f'{scalars.OPENING}{match[1]}"', writable)
    assert matches(shape_of(Shapes.of({"schema": schema}), reads_files=False).expression, marked)


def test_words_count_in_the_strings_of_a_schema_and_not_in_its_keys():
    parts = {"star": {"enum": ["star", "lake", "the\nlake"]}, "fox": {"type": "string", "pattern": "^(fox|star| )*$"}}
    schema = {"properties": parts, "required": ["star", "fox"]}
    for value in map(json.loads, written := list(walks(schema=schema, require="fox", ban="star, the lake"))):
        assert value["star"] == "lake"
        assert holds(value["fox"], "fox")
        assert not holds(value["fox"], "star")
    assert len(set(written)) > 3


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"regex": "(a"}, "not valid: missing"),
        ({"regex": r"(a)\1"}, "a reference to a group"),
        ({"regex": "a(?=b)"}, "look-ahead"),
        ({"regex": "a^b"}, "an anchor"),
        ({"regex": "(" * 2000 + ")" * 2000}, "nested too deeply"),
        ({"regex": "a" * 100_001}, "over the limit"),
        ({"regex": "a", "choices": "a, b"}, "one of regex and choices"),
        ({"choices": "a, a"}, "different choices"),
        ({"schema": "{'a': 1}"}, "not valid JSON"),
        ({"schema": "a.json"}, "cannot name a file"),
        ({"schema": {"type": "text"}}, "not valid at /type"),
        ({"schema": {"maximum": float("nan")}}, "cannot be written as JSON"),
        ({"schema": {"items": {"contains": {}}}}, "has contains"),
        ({"schema": {"type": "array", "uniqueItems": True}}, "has uniqueItems"),
        ({"schema": {"format": "colour"}}, "the format 'colour'"),
        ({"schema": {"$ref": "other.json"}}, "leads to no place"),
        ({"schema": {"enum": [[1]], "items": {"$ref": "other.json"}}}, "leads to no place"),
        ({"schema": {"type": "string", "oneOf": [{"minLength": 1}, {"minLength": 2}]}}, "oneOf in this form"),
        ({"schema": {"type": "integer", "minimum": 0.2, "maximum": 0.8}}, "No value"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(shape, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        shape_of(Shapes.of(shape), reads_files=False)


@pytest.mark.thorough
@pytest.mark.parametrize("pattern", ["[ab]*a[ab]{30}", "(a{0,999}b?){0,999}"])
def test_a_pattern_with_too_many_states_is_refused(pattern):
    with pytest.raises(jaxctrl.JaxctrlError, match="too large"):
        list(walks(regex=pattern))
