"""What a model meant is kept. A scripted method stands for the model, so that each test knows what that was."""

import json

import hypothesis
import jax
import pytest
from hypothesis import strategies

import jaxctrl
from jaxctrl.constraints.shapes.derivatives import matches
from jaxctrl.constraints.shapes.excerpts import excerpts_of
from tests import helpers
from tests.scripted import Scripted

LENGTH = 64
AMOUNT = {"type": "object", "properties": {"a": {"type": ["integer", "null"]}}, "required": ["a"]}


@pytest.fixture(scope="module")
def write(pretrained):
    """Decodes greedily, with a scripted model."""
    decode = jax.jit(jaxctrl.decode_constrained, static_argnames="length")

    def run(wanted, else_="", **rules):
        method = Scripted.wanting(pretrained, wanted, else_, LENGTH)
        constraint = jaxctrl.make_constraint(pretrained, prompt="", **rules)
        sampler = jaxctrl.Sampler(temperature=0.0, stop_tokens=pretrained.end_tokens)
        arguments = method, jaxctrl.Prompts.pad([[helpers.END]]), helpers.keys(1)
        result = decode(pretrained.model, *arguments, constraint, length=LENGTH, sampler=sampler)
        return pretrained.decode(result.tokens[0, : result.lengths[0]].tolist())

    return run


@pytest.mark.parametrize(
    ("wanted", "rules", "text"),
    [
        ("Hi there", {"ends_with": "Bye, Q"}, "Hi there.\n\nBye, Q"),
        ("Hi.\n", {"ends_with": "Bye, Q"}, "Hi.\n\nBye, Q"),
        ('"Hi there', {"ends_with": "Bye, Q"}, '"Hi there."\n\nBye, Q'),
        ("Hi. Bye, Q and so on", {"ends_with": "Bye, Q"}, "Hi. Bye, Q"),
        ("They lived", {"ends_with": "ever after."}, "They lived ever after."),
        ("One. Two. Three.", {"count": "sentences=..2"}, "One. Two."),
        ("- a\n- b\n- c", {"count": "bullets=2"}, "- a\n- b\n"),
        ("So we left. And then we", {"count": "words=2..5"}, "So we left."),
        ("a b c d e f gh", {"count": "words=..2", "starts_with": "So"}, "Sob c!"),
    ],
)
def test_a_text_ends_as_a_writer_would_end_it(write, wanted, rules, text):
    assert write(wanted, **rules) == text


def test_a_model_that_would_end_begins_the_bullet_that_it_owes(write):
    assert write("- one.", else_="      \n- two", count="bullets=2").startswith("- one.\n- t")


def test_a_loop_is_broken(write):
    assert "we go " * 4 not in write("we go " * 10, count="words=30..")


def test_a_patterns_fixed_end_is_written_where_the_model_would_end(write):
    assert write("Hi there.", regex=r"[\s\S]+\nBye, Q") == "Hi there.\nBye, Q"


def test_a_pattern_that_is_out_of_words_ends_and_does_not_run_them_together(write):
    assert write("a " * 13 + "b c d e", else_="x" * 40, regex=r"\S+( \S+){0,13}") == "a " * 13 + "b"


def test_a_number_that_the_model_would_quote_is_not_lost_to_null(write):
    assert json.loads(write('{"a": "7"}', else_='{"a": null}', schema=AMOUNT))["a"] is not None
    assert json.loads(write('{"a": null}', else_='{"a": 7}', schema=AMOUNT))["a"] is None


def test_a_number_ends_where_the_model_would_go_on_in_words(write):
    assert write("42 cats", else_="4211111", schema={"type": "integer"}) == "42"


def test_the_case_changes_the_letters_and_not_the_words(pretrained):
    options = {"model": pretrained, "count": "words=3..9", "length": 32, "seed": 3, "only_words": "ab, cd, x"}
    pieces = list(jaxctrl.stream("x", case="upper", **options))
    assert "".join(piece.text for piece in pieces) == pieces[-1].sample.continuation
    assert pieces[-1].sample.continuation == jaxctrl.generate("x", **options)[0].continuation.upper()


@hypothesis.seed(0)
@hypothesis.given(strategies.text("ab", max_size=12), strategies.text("ab", max_size=5))
def test_excerpts_are_the_parts_of_a_text(text, part):
    assert matches(excerpts_of(text), map(ord, part)) == (part in text)


def test_an_excerpt_is_copied_from_its_own_prompt(pretrained):
    prompts = ['he said "no way"\nand left', "caf\u00e9 au lait"]
    schema = {"type": "string", "format": "excerpt", "minLength": 4}
    for sample in jaxctrl.generate(prompts, model=pretrained, schema=schema, samples=4, length=16):
        assert len(sample.value) >= 4
        assert sample.value in sample.prompt
