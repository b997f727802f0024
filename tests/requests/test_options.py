import json
import typing

import numpy as np
import pytest

import jaxctrl
from jaxctrl.requests import options, presets, sections
from jaxctrl.targets.heads.target import HeadClass
from jaxctrl.targets.kinds import KINDS, parse_avoided, parse_guide
from tests import helpers
from tests.promises import surface


def test_the_tables_and_the_declarations_agree():
    assert set(presets.PRESETS) == set(typing.get_args(sections.PresetName))
    assert set(KINDS) == set(options.Targets.model_fields)
    shown = [name for section in options.SECTIONS.values() for name in section.model_fields]
    assert sorted(shown) == sorted(jaxctrl.Options.__annotations__)


def test_tune_has_the_flags_of_generate():
    generate, tune = (surface.commands()[f"jaxctrl {name}"]["flags"] for name in ("generate", "tune"))
    assert generate.keys() - tune.keys() == {"--strength", "--keep", "--log-probs", "--no-log-probs"}


def test_numbers_of_any_type_are_recorded_alike():
    given = {"seed": np.int64(3), "strength": 2, "fusion": np.float32(0.5), "greedy": 1, "decay": np.False_}
    checked = options.CheckedOptions.of(given).given()
    assert repr([checked[name] for name in given]) == "[3, 2.0, 0.5, True, False]"


@pytest.mark.parametrize("given", [{"samples": True}, {"samples": "3"}, {"samples": 2.5}, {"greedy": "no"}])
def test_a_value_of_the_wrong_type_is_refused(given):
    with pytest.raises(jaxctrl.JaxctrlError, match=f"{next(iter(given))} must be a valid"):
        jaxctrl.generate("x", **given)


PROGRAM = """
import jaxctrl
head = jaxctrl.load_head("sentiment")
jaxctrl.generate("x", topics=["space"], heads=[(head, "positive")], method=jaxctrl.Plain(), step_size=1, keep=None)
jaxctrl.generate("x", stepsize=1)  # wrong
jaxctrl.stream("x", samples="two")  # wrong
jaxctrl.tune("x", "out", window_side="middle")  # wrong
jaxctrl.run_pplm(step_size=1)  # wrong
print(jaxctrl.train_head(["a"], "out", labels=["b"]).classes["b"].texts + 1)
print(jaxctrl.evaluate("file").groups[0].perplexty)  # wrong
"""


@pytest.mark.thorough
def test_mypy_catches_a_wrong_option_and_a_wrong_field(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    result = helpers.python("-m", "mypy", tmp_path / "program.py")
    faulted = {int(line.split(":")[1]) for line in result.stdout.splitlines() if ": error:" in line}
    assert faulted == {number for number, line in enumerate(PROGRAM.splitlines(), start=1) if line.endswith("wrong")}


def test_what_is_asked_takes_nothing_from_a_length_that_includes_the_prompt(pretrained):
    options = {"model": pretrained, "length": 10, "length_includes_prompt": True}
    assert [helpers.request("xy", **options, ask=ask).length for ask in (None, "a long request")] == [7, 7]


@pytest.mark.parametrize("aim", [{}, {"words": "a, b"}, {"words": "a, b", "method": "pplm"}, {"require": "a"}])
def test_typing_a_setting_at_its_value_changes_nothing(pretrained, aim):
    untyped = helpers.spec(model=pretrained, **aim).as_options()
    for name in options.DEFAULTS.keys() - aim.keys():
        default = options.DEFAULTS[name]
        if untyped[name] == default or default in (None, ()):
            assert helpers.spec(model=pretrained, **aim, **{name: default}).as_options() == untyped, name


def test_a_spec_is_frozen_and_its_options_make_it_again(pretrained):
    spec = helpers.spec(model=pretrained, words="a, b", require="c", strength=-2)
    with pytest.raises(ValueError, match="frozen"):
        spec.strength = 1
    again = helpers.spec(model=pretrained, **json.loads(json.dumps(spec.record))["settings"])
    assert json.dumps(again.as_options()) == json.dumps(spec.as_options())


def test_a_word_that_a_list_repeats_counts_once(pretrained):
    clean, repeated = (jaxctrl.steering_vector(model=pretrained, words=words) for words in ("a, b, c", "a, b, a, c, b"))
    np.testing.assert_array_equal(repeated.direction, clean.direction)


@pytest.mark.parametrize("typed", ["negative", "sentiment:negative", "sentiment:negative@2"])
def test_what_is_avoided_means_what_it_does_as_a_guide(typed):
    avoided, wanted = parse_avoided(typed), parse_guide(typed)
    assert (type(avoided), avoided.source, avoided.weight) == (type(wanted), wanted.source, wanted.weight)
    assert type(parse_avoided("sentiment-head:negative")) is HeadClass
