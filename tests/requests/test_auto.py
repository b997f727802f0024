"""What runs when no method is named."""

import json

import pytest

import jaxctrl
from tests import helpers
from tests.engine.own import EVEN, Likes

WORD_GUIDE = f"{helpers.DATA / 'guide_format_1.safetensors'}:early"
GUIDE = f"{helpers.DATA / 'guide_format_2.safetensors'}:high"


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({}, ("plain", None, 100)),
        ({"words": "a, b"}, ("guided", 15, 0)),
        ({"words": "a, b", "method": "auto", "length": 40}, ("guided", 30, 0)),
        ({"avoid": GUIDE}, ("vector", 15, 0)),
        ({"guides": GUIDE, "budget": 2}, ("vector", 2, 0)),
        ({"guides": GUIDE, "budget": 2, "strength": 2}, ("vector", 2, 0)),
        ({"guides": GUIDE, "budget": "none", "guide_candidates": 9}, ("vector", None, 9)),
        ({"guides": GUIDE, "samples": 8, "keep": 1, "length": 1}, ("vector", 1.95, 0)),
        ({"guides": GUIDE, "budget": None}, ("vector", 15, 0)),
        ({"guides": GUIDE, "strength": 2}, ("vector", 15, 0)),
        ({"guides": GUIDE, "strength": 2, "budget": "none"}, ("vector", None, 100)),
        ({"guides": GUIDE, "ask": "Be early."}, ("vector", None, 100)),
        ({"guides": GUIDE, "method": "vector"}, ("vector", None, 100)),
        ({"avoid": WORD_GUIDE}, ("guided", 15, 0)),
        ({"avoid": WORD_GUIDE, "budget": "none"}, ("guided", None, 100)),
        ({"words": "a, b", "budget": "none"}, ("guided", None, 0)),
        ({"avoid": WORD_GUIDE, "words": "a, b"}, ("vector", 15, 0)),
        ({"guides": WORD_GUIDE, "method": "guided"}, ("guided", None, 100)),
        ({"like": "a"}, ("guided", None, 100)),
        ({"words": "a, b", "step_size": 0.1}, ("pplm", None, 100)),
        ({"words": "a, b", "phrases": False}, ("guided", 15, 0)),
        ({"words": "a, b", "preset": "paper-topic"}, ("pplm", None, 100)),
        ({"words": "a, b", "avoid": "c, d"}, ("pplm", None, 100)),
        ({"attributes": Likes(EVEN)}, ("pplm", None, 100)),
        ({"words": "a, b", "candidates": 5}, ("weighted", None, 100)),
    ],
)
def test_the_method_the_budget_and_the_cut(pretrained, given, chosen):
    settings = helpers.request("x", model=pretrained, **{"length": 20} | given).spec.as_options()
    assert (settings["method"], settings["budget"], settings["guide_candidates"]) == chosen


def test_each_kind_of_row_resumes_with_its_own_stored_settings(pretrained, tmp_path):
    path, options = tmp_path / "out", {"model": pretrained, "length": 8}
    prompts = [{"prompt": "x"}, *({"prompt": prompt, "guide": GUIDE} for prompt in "yz")]
    jaxctrl.generate_to_file([prompts[0], *(each | {"method": "guided"} for each in prompts[1:])], path, **options)
    whole = [json.loads(line) for line in path.read_text().splitlines()]
    helpers.save_json_lines(path, whole[:2])
    jaxctrl.generate_to_file(prompts, path, **options)
    last = json.loads(path.read_text().splitlines()[2])
    assert (last["settings"], last["text"]) == (whole[2]["settings"], whole[2]["text"])


def test_topics_get_their_strength_multiplied_once_also_when_a_file_resumes(pretrained, tmp_path):
    path, options = tmp_path / "out", {"model": pretrained, "length": 8, "words": "a, b", "strength": 1.5}
    jaxctrl.generate_to_file(["x", "y"], path, **options)
    whole = path.read_text().splitlines(keepends=True)
    path.write_text(whole[0])
    jaxctrl.generate_to_file(["x", "y"], path, **options)
    settings = json.loads(whole[1])["settings"]
    assert (path.read_text(), settings["strength"]) == ("".join(whole), 4.8)
    assert helpers.spec(model=pretrained, **settings).strength == 4.8
