import json
import random
import re

import hypothesis
import pytest
from hypothesis import strategies

import jaxctrl
from jaxctrl.constraints import telling
from jaxctrl.constraints.readers import Reader
from jaxctrl.constraints.writing.counts import parse_counts
from jaxctrl.constraints.writing.searches import Matches
from jaxctrl.constraints.writing.units import counter_of
from tests import helpers
from tests.constraints.plain_checker import counted, faults

LENGTH = 56
COUNTS = {
    "words": ["words=6..9", "words=8", "words=..12", "words=10.."],
    "sentences": ["sentences=2", "sentences=..3", "sentences=3.."],
    "blocks": ["bullets=2", "lines=3", "paragraphs=2", "lines=..1", "bullets=0", "paragraphs=..2"],
    "text": ['"ab"=2', '"a"=..1', '"b c"=1..', '","=0'],
    "pattern": ["/[0-9]+/=2", "/e/=..1", r"/\[.+?\]/=1..", "/^x/=1"],
}
LISTED = ["zed", "zeds", "qv", "ab", "abs", "b", "c", "hi", "bye", "byes", "q", "x"]


def total(reader: Reader, text):
    state = reader.start
    count = 0
    for character in text:
        if (stepped := reader.step(state, character)) is None:
            return None
        state, gain = stepped
        count += gain
    facts = reader.facts(state)
    return count + facts.pending if facts.may_end else None


def drawn_rules(rng, with_list):
    rules = {"count": [rng.choice(COUNTS[kind]) for kind in rng.sample(sorted(COUNTS), rng.randint(0, 3))]}
    rules["starts_with"] = rng.choice(["", "", "hi:", '"'])
    rules["ends_with"] = rng.choice(["", "Bye, Q", "bye", '"', "bye!"])
    rules["require"] = rng.choice([[], ["zed"], ["zed", "q x"]])
    rules["ban"] = rng.choice([["d", "f g"], ["more", "too q", "!"]])
    if with_list:
        rules["only_words"] = LISTED
    elif rng.random() < 0.3:
        rules["case"] = "lower"
        rules["ends_with"] = rules["ends_with"].lower()
    return rules


@pytest.mark.thorough
@pytest.mark.parametrize("with_list", [False, True])
def test_no_sample_breaks_a_rule_that_a_plain_checker_knows(pretrained, with_list):
    rng = random.Random(0)
    engine = jaxctrl.Engine(model=pretrained, top_k=0, particles=1, samples=4)
    cases = {}
    refused = 0
    for _ in range(32):
        rules = drawn_rules(rng, with_list)
        options = {name: value for name, value in rules.items() if value}
        try:
            length = rng.choice([LENGTH, 32])
            cases[engine.submit(rng.choice(["x", "x ", ""]), length=length, seed=len(cases), **options)] = rules
        except jaxctrl.JaxctrlError:
            refused += 1
    assert refused < len(cases)
    samples = 0
    while engine.is_busy:
        for piece in filter(lambda piece: piece.sample, engine.step()):
            text = piece.sample.continuation
            assert text is not None, cases[piece.request]
            assert not faults(text, **cases[piece.request]), (text, cases[piece.request])
            samples += 1
    assert samples == 4 * len(cases)


@hypothesis.seed(0)
@hypothesis.given(strategies.lists(strategies.sampled_from([*'ab1 .!\n-*"(\u3002', "Mr", "12", "\n\n", "\n- "])))
def test_each_unit_is_counted_as_the_manual_says(parts):
    text = "".join(parts)
    for unit in ("words", "sentences", "lines", "paragraphs", "bullets"):
        assert total(counter_of(unit), text) in (counted(unit, text), None if unit == "bullets" else -1), unit


@pytest.mark.parametrize(
    ("text", "count"),
    [("I met Bob. He left in 2024. Fine", 3), ("Dr. J. Doe paid $3.50, e.g. by card.", 1), ('1. "Go!" Then stop.', 2)],
)
def test_a_sentence_ends_where_a_reader_would_end_it(text, count):
    assert total(counter_of("sentences"), text) == count


@hypothesis.seed(0)
@hypothesis.given(strategies.text("ab1.[] \n", max_size=14))
def test_a_pattern_is_counted_as_findall_does(text):
    patterns = [
        "a+",
        "a|ab",
        r"\d+(\.\d+)?",
        r"\[.*\]",
        r"\[.*?\]",
        r"\bab?\b",
        "^a",
        "b$",
        r"(ab){1,2}?1",
        r"\Aa.",
        "a.b",
    ]
    for pattern in patterns:
        assert total(Matches(pattern), text) == len(re.findall(pattern, text, re.MULTILINE)), pattern


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (["Words = 40 - 60"], ["words=40..60"]),
        (["bullet=3, sentences=..2; lines=2.."], ["bullets=3", "sentences=..2", "lines=2.."]),
        (["'a=b'=1", "/a,/b/=..0", "\u201cwar\u201d=2.."], ['"a=b"=1', "/a,/b/=0", '"war"=2..']),
        (["words=10..", "words=..20"], ["words=10..20"]),
    ],
)
def test_counts_are_read_as_people_type_them(typed, read):
    assert list(map(str, parse_counts(typed))) == read


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": "war=2"}, """keep the shell from dropping its quotes: '"war"=2'"""),
        ({"count": "words=1,000"}, "is not a count"),
        ({"count": "words=-5"}, "is not a count"),
        ({"count": "words=9..3"}, "its least above its most"),
        ({"count": ["words=..3", "words=5.."]}, r"words=\.\.3 and words=5\.\. contradict"),
        ({"count": "/a*/=1"}, "matches empty text"),
        ({"count": "/(?=a)b/=1"}, "a look-around"),
        ({"count": ["words=..3", "bullets=4"]}, r"the count words=\.\.3 beside the count bullets=4"),
        ({"count": "words=..1", "ends_with": "Bye for now"}, r"words=\.\.1 beside ends_with 'Bye for now'"),
        ({"count": '"ab"=0', "require": "ab"}, """"ab"=0 beside the required 'ab'"""),
        ({"count": "words=30", "length": 9}, "The shortest text for words=30 takes"),
        ({"ends_with": "Bye", "case": "lower"}, "contradicts the case lower"),
        ({"starts_with": "so cheap", "ban": "cheap"}, "starts_with has 'so cheap', which holds a banned entry"),
        ({"ends_with": "the Acme", "only_words": "the, cat"}, "only_words lacks 'acme'"),
        ({"count": "words=3", "regex": "a"}, "regex does not go with words=3"),
        ({"count": "words=3", "stop": "a"}, "stop does not go with words=3"),
        ({"case": "lower", "min_length": 2}, "min_length cannot go with case"),
    ],
)
def test_rules_that_clash_are_refused_first_by_name(pretrained, options, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.stream("x", model=pretrained, **options)


def test_the_length_follows_from_the_rules(pretrained):
    def length(**rules):
        return helpers.spec(model=pretrained, **rules).length

    assert length(count="words=..3") == 2 * 3 + 32
    assert length(count="words=..3", length=5) == 5
    assert length(count="words=5000") == 0.75 * pretrained.model.context


def test_listed_words_take_their_inflections(pretrained):
    assert helpers.spec(model=pretrained, only_words="Run, it's").rules.writing.only_words == {
        *("run", "runs", "ran", "running", "it's", "it\u2019s")
    }


def test_a_column_of_data_is_no_rule(pretrained):
    data = helpers.request({"prompt": "x", "count": "3", "case": "Smith v Jones"}, model=pretrained)
    assert (data.spec.rules.writing, data.fields) == (None, {"count": "3", "case": "Smith v Jones"})
    ruled = helpers.request({"prompt": "x", "count": "words=3, lines=1", "Case": "Upper"}, model=pretrained)
    assert ruled.spec.rules.writing.named == "words=3, lines=1, case"


def test_a_rows_list_names_no_file(pretrained, tmp_path):
    (tmp_path / "list.txt").write_text("secret")
    assert "secret" in helpers.spec(model=pretrained, only_words=tmp_path / "list.txt").rules.writing.only_words
    row = helpers.request({"prompt": "x", "only_words": str(tmp_path / "list.txt")}, model=pretrained)
    assert "secret" not in row.spec.rules.writing.only_words


def test_the_rules_are_told_in_plain_words(pretrained):
    options = {"count": ["words=40..60", "bullets=3", '"war"=..1'], "require": "ferry|boat", "ban": "cheap, free"}
    assert telling.told(helpers.spec(model=pretrained, **options).rules) == (
        'Write 40 to 60 words. Write exactly 3 bullet points, each starting with "- ". Use "war" at most 1 time. '
        'Use "ferry". Do not use "cheap" or "free".'
    )


def test_a_schema_is_told_in_plain_words(pretrained):
    schema = {
        "properties": {
            "due": {"type": ["number", "null"], "description": "In euros."},
            "pets": {"type": "array", "items": {"$ref": "#/$defs/Pet"}},
        },
        "required": ["due"],
        "$defs": {"Pet": {"properties": {"kind": {"enum": ["cat", "dog"]}}, "required": ["kind"]}},
    }
    assert telling.told(helpers.spec(model=pretrained, schema=schema).rules).splitlines()[1:] == [
        '- "due" (number, if there is one): In euros.',
        '- "pets" (list of object with "kind" ("cat" or "dog"), optional)',
    ]


def test_every_real_schema_can_be_told():
    for line in helpers.shared("json_schemas.jsonl").read_text().splitlines():
        assert "Reply with" in telling._of_schema(json.loads(line)["schema"])
