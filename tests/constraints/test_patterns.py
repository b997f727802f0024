"""Patterns against `re`, and a schema's patterns against what JavaScript means by them."""

import itertools
import re

import hypothesis
import pytest
from hypothesis import strategies as st

import jaxctrl
from jaxctrl.constraints.shapes import derivatives, patterns
from tests.constraints.walks import Tables, seeded


def matches(expression, text):
    return derivatives.matches(expression, map(ord, text))


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "é", ".", r"\d", r"\W", r"\s", "[^a]", "[a1é]", "(?i:A)", "(?s:.)", "(?a:\\w)", ""]),
    lambda inner: (
        st.tuples(inner, inner).map("".join)
        | st.tuples(inner, inner).map("({0[0]}|{0[1]})".format)
        | st.tuples(inner, st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "*?"])).map("({0[0]}){0[1]}".format)
    ),
    max_leaves=6,
)
FRAMES = ["{}", "^{}", "({})$", "^a$|({})", "(?!a1){}", "^(?=.*é){}", "({})(?!a).?", r"(?!\w$){}"]


@seeded(40)
@hypothesis.given(PATTERNS, st.sampled_from(FRAMES), st.booleans())
def test_a_pattern_means_what_it_does_to_re(body, frame, is_sentencepiece):
    pattern = frame.format(body)
    whole, inside, outside = patterns.matching(pattern), patterns.holding(pattern), patterns.lacking(pattern)
    for text in ("".join(letters) for count in range(4) for letters in itertools.product("aA1é\n", repeat=count)):
        found = [bool(re.search(pattern, text, flags)) for flags in (0, re.ASCII)]
        assert matches(whole, text) == bool(re.fullmatch(pattern, text)), text
        assert all(found) or not matches(inside, text), text
        assert not any(found) or not matches(outside, text), text
    written = Tables(is_sentencepiece, regex=pattern).walks()
    assert written or "(?" in frame
    assert all(re.fullmatch(pattern, text) and "\ufffd" not in text for text in written), written


@pytest.mark.parametrize(
    ("pattern", "found", "not_found"),
    [
        ("^.$", ["a", "é"], ["\r", "\u2028", "\n"]),
        (r"^\S$", ["a", "東"], ["\ufeff", "\xa0", "\x85"]),
        (r"^\p{L}+$", ["Zoë", "東京"], ["a1"]),
        (r"^[\p{Lu}\d-]+\P{L}$", ["É-1!"], ["é!", "AB"]),
        (r"^(?<year>\d{4})$", ["2026"], ["٢٠٢٦"]),
        (r"^[\w-.]+$", ["a-b.c"], ["a,b"]),
        (r"^\u{1F600}\uD83D\uDE01[^]\cJ$", ["😀😁\n\n"], ["😀"]),
    ],
)
def test_a_schemas_pattern_means_what_it_does_to_javascript(pattern, found, not_found):
    assert [text for text in found + not_found if matches(patterns.holding(pattern), text)] == found


@pytest.mark.parametrize(
    ("pattern", "text", "other"),
    [("[가-힣]{2,4}", "한국힣", "한국\ud7b0"), (r"\w+", "भñ", "a\N{MULTIPLICATION SIGN}"), (r"[^\s😀]", "😁", "😀")],
)
def test_a_wide_class_is_written_by_its_bytes(pattern, text, other):
    tables = Tables(regex=pattern)
    assert tables.accepts(text)
    assert not tables.accepts(other)
    assert all(re.fullmatch(pattern, written) for written in tables.walks())


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"regex": "(a"}, "not valid: missing"),
        ({"regex": r"(a)\1"}, "a reference to a group"),
        ({"regex": "(a(?=b).)+"}, "look-ahead inside a repeat"),
        ({"regex": "(?<=b)a"}, "look-behind"),
        ({"regex": "a^b"}, "an anchor"),
        ({"regex": "(" * 2000 + ")" * 2000}, "nested too deeply"),
        ({"regex": "a" * 100_001}, "over the limit"),
        ({"regex": "a", "choices": "a, b"}, "one of regex and choices"),
        ({"choices": "a, a"}, "different choices"),
        ({"schema": {"pattern": "a{,2}"}}, r"Write \{0,2\}"),
        ({"schema": {"pattern": "[[:alpha:]]"}}, "Write the characters out"),
        ({"schema": {"pattern": r"\p{Nonsense}"}}, "a property of Unicode"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(shape, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        Tables(**shape)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ({"regex": "x[ab]*a[ab]{30}"}, "'x[ab]+'"),
        ({"regex": "(a{0,999}b?){0,999}"}, ""),
        ({"schema": {"properties": {"n": {"type": "null"}, "code": {"pattern": "^[ab]*a[ab]{30}$"}}}}, '"code": "[ab]'),
    ],
)
def test_a_shape_with_too_many_states_is_refused_with_the_place(shape, place):
    with pytest.raises(jaxctrl.JaxctrlError, match=f"too large.*{place}"):
        Tables(**shape)
