"""A file of samples goes on only with all that it was begun with."""

import json

import pytest

import jaxctrl
from jaxctrl.requests.methods.table import settings_of_others
from tests import helpers


def test_a_file_resumes_under_another_path_to_its_head_and_a_difference_is_named(
    pretrained, head_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(head_file.parent)
    path, options = tmp_path / "out", {"model": pretrained, "method": "plain", "samples": 4, "length": 4}
    jaxctrl.generate_to_file("x", path, heads="head:early", **options)
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    for change, named in [({"seed": 1}, "seed = 0, not 1"), ({"heads": "head:very_late"}, "heads = .*very_late")]:
        with pytest.raises(jaxctrl.JaxctrlError, match=named):
            jaxctrl.generate_to_file("x", path, **{"heads": "head:early"} | options | change)
    jaxctrl.generate_to_file("x", path, heads=f"{head_file}:early", **options)
    assert path.read_text() == whole


def test_a_file_does_not_resume_under_a_merged_adapter(pretrained, tmp_path):
    weights, options = helpers.random_state_dict(), {"model": helpers.save_model(tmp_path / "model"), "length": 2}
    jaxctrl.generate_to_file("x", tmp_path / "out", **options)
    weights["h.1.mlp.c_fc.weight"][3, 5] += 1e-3
    helpers.save_model(tmp_path / "model", weights)
    with pytest.raises(jaxctrl.JaxctrlError, match="other contents of the model"):
        jaxctrl.generate_to_file("x", tmp_path / "out", **options)


OTHER_VALUES = {
    "in_order": True, "inflect": True, "whole_sentences": True, "require": "b, a", "ban": "q", "stop": "!",
    "budget": 0, "steered_tokens": 0, "strength": 0.5, "particles": 2, "words": "c, e", "avoid": "z,",
    "logit_bias": {"a": 1}, "ask": "Be brief.", "keep": 1, "dtype": "bfloat16", "window_side": "oldest",
    "count": "words=..5", "starts_with": "a", "ends_with": "b", "case": "lower", "only_words": "a, b",
}  # fmt: skip


@pytest.fixture(scope="module")
def begun(model_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("begun") / "out"
    options = {"model": model_folder, "words": "c, d", "method": "pplm", "require": "a, b", "particles": 1}
    options |= {"iterations": 1, "samples": 2, "length": 8}
    jaxctrl.generate_to_file("x", path, **options)
    path.write_text(path.read_text().splitlines(keepends=True)[0])
    return path, options


def other_value(name, value):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 2 or 0.5


def test_a_file_refuses_a_change_to_any_setting(begun):
    path, options = begun
    stored = json.loads(path.read_text())["settings"]
    numbers = {name for name, value in stored.items() if isinstance(value, int | float)}
    names = numbers - {*settings_of_others("pplm"), "chat", "tell_rules", "parallel_tool_calls"} | OTHER_VALUES.keys()
    assert len(names) > 40
    for name in sorted(names):
        with pytest.raises(jaxctrl.JaxctrlError, match="this was written with"):
            jaxctrl.generate_to_file("x", path, **options | {name: other_value(name, stored.get(name))})
    assert len(path.read_text().splitlines()) == 1


def test_a_models_config_is_part_of_its_identity(begun, pretrained, tmp_path):
    path, options = begun
    other = helpers.save_model(tmp_path / options["model"].name, n_head=4)
    assert jaxctrl.load_model(other).fingerprint != pretrained.fingerprint
    with pytest.raises(jaxctrl.JaxctrlError, match="other contents of the model"):
        jaxctrl.generate_to_file("x", path, **options | {"model": other})


def test_a_file_of_format_3_resumes(model_folder, tmp_path):
    whole = (helpers.DATA / "samples_format_3.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "out").write_text(whole[0])
    control = helpers.DATA / "control_format_3.json"
    jaxctrl.generate_to_file("x", tmp_path / "out", model=model_folder, control=control, samples=2, length=8)
    resumed = (tmp_path / "out").read_text().splitlines()
    assert [json.loads(line)["text"] for line in resumed] == [json.loads(line)["text"] for line in whole]


def test_a_model_has_the_same_fingerprint_in_an_accelerators_layout(pretrained, model_folder, accelerator_layout):
    laid_out = jaxctrl.load_model(model_folder)
    assert laid_out.model.token_embedding.padding
    assert laid_out.fingerprint == pretrained.fingerprint


@pytest.mark.thorough
def test_a_file_of_format_4_resumes_under_its_rules(model_folder, tmp_path):
    whole = (helpers.DATA / "samples_format_4.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "out").write_text(whole[0])
    options = {"model": model_folder, "samples": 2, "length": 24, "ends_with": "Bye"}
    with pytest.raises(jaxctrl.JaxctrlError, match="count"):
        jaxctrl.generate_to_file("x", tmp_path / "out", count="words=3..6", **options)
    jaxctrl.generate_to_file("x", tmp_path / "out", count="Words = 3..5", **options)
    resumed = (tmp_path / "out").read_text().splitlines()
    assert [json.loads(line)["text"] for line in resumed] == [json.loads(line)["text"] for line in whole]
