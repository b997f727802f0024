import json
import shutil

import numpy as np
import pytest

import jaxctrl
from tests import helpers


def test_train_reports_cross_validated_accuracy_and_test_prints_accuracy(cli, model_folder, tmp_path):
    data, out = helpers.save_labelled(tmp_path / "data.tsv"), tmp_path / "new" / "head"
    (report,) = cli("head", "train", data, "--model", model_folder, "--out", out, "--json").records
    assert (report["texts"], report["trained_on"]) == (80, 80)
    assert {name: row["texts"] for name, row in report["classes"].items()} == {"early": 40, "very_late": 40}
    assert report["accuracy"] == pytest.approx(np.mean([row["accuracy"] for row in report["classes"].values()]))
    assert 0.7 < report["interval"][0] < report["accuracy"]
    helpers.save_labelled(data, [("Very Late", "x y z w"), ("early", "x y z w"), ("EARLY", "a b c d")])
    assert cli("head", "test", out, data, "--json").records[0]["accuracy"] == pytest.approx(2 / 3)
    assert "accuracy" in cli("head", "test", out, data).out


def test_a_few_texts_give_a_wide_interval(pretrained, tmp_path):
    report = jaxctrl.train_head(["a b", "a c", "x y", "x z"], tmp_path / "head", labels=[0, 0, 1, 1], model=pretrained)
    assert report.texts == 4
    assert np.ptp(report.interval) > 0.45
    assert jaxctrl.Accuracy.of(np.arange(10) < 8).interval == pytest.approx([0.490, 0.943], abs=1e-3)


def test_lists_of_texts_and_labels_train_the_head_of_their_file(head_file, pretrained, tmp_path):
    labels, texts = zip(*helpers.labelled_rows(), strict=True)
    report = jaxctrl.train_head(texts, tmp_path / "head", labels=np.array(labels), model=pretrained)
    assert (tmp_path / "head").read_bytes() == head_file.read_bytes()
    assert (report.trained_on, report.classes["early"].texts) == (80, 40)
    tested = jaxctrl.evaluate_head(jaxctrl.load_head(head_file), ["a b c d", "a b c d"], labels=["Early", 1])
    assert (tested.accuracy, tested.texts) == (0.5, 2)


@pytest.mark.parametrize(
    ("out", "labels", "message"),
    [
        ("h", None, "Give labels="),
        ("h", ["x"], "each of the 2 texts"),
        (["x", "y"], None, "labels=labels"),
        ("h", ["x", " "], "Text 2"),
    ],
)
def test_lists_without_fitting_labels_are_explained(out, labels, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.train_head(["a", "b"], out, labels=labels)


def test_the_head_steers_by_the_features_that_it_was_trained_on(head_file, pretrained):
    texts = ["a b c d", "x y z w"]
    prompts, nothing = jaxctrl.Prompts.pad([pretrained.encode(text) for text in texts]), np.zeros((2, 1), np.int32)
    early = jaxctrl.score(
        pretrained.model, jaxctrl.load_head(head_file).attribute("early"), prompts, nothing, nothing[:, 0]
    )
    assert np.exp(early[0]) > 0.8 > 0.2 > np.exp(early[1])


def test_a_head_knows_its_weights_under_any_name(cli, head_file, model_folder, tmp_path):
    other = helpers.save_model(tmp_path / "other", helpers.random_state_dict(seed=1))
    for model, warned in [(shutil.copytree(model_folder, tmp_path / "copy"), False), (other, True)]:
        result = cli("head", "test", head_file, head_file.with_name("data.tsv"), "--model", model)
        assert (result.code, "has other weights" in result.err) == (0, warned)


def test_long_texts_are_cut_with_a_count(cli, head_file, tmp_path):
    data = helpers.save_labelled(tmp_path / "data", [("early", "a " * 200), ("very_late", "x y z w x y z")])
    assert "1 of the 2 texts are cut to their first 96 tokens" in cli("head", "test", head_file, data).err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "x y"), ("a", "y z")], "at least two classes"),
        ([("a", "x y"), ("a", "y z"), ("b", "z z"), ("b", "z x"), ("c", "x x")], "line 5: no other text"),
    ],
)
def test_unusable_labels_are_refused(cli, tmp_path, rows, message):
    cli("head", "train", helpers.save_labelled(tmp_path / "data", rows), "--out", tmp_path / "h").assert_refused(
        message
    )


def test_nothing_is_overwritten_and_no_class_is_guessed(cli, head_file, tmp_path):
    before, data = (
        head_file.read_bytes(),
        helpers.save_labelled(tmp_path / "data", [("early", "a b c d e"), ("odd", "b c")]),
    )
    cli("head", "train", data, "--out", head_file).assert_refused("exists already")
    assert head_file.read_bytes() == before
    cli("head", "test", head_file, data).assert_refused("line 2", "early, very_late")


def test_a_shipped_head_has_versions_and_a_loaded_one_refuses_others(model_folder):
    assert jaxctrl.load_head("sentiment").model == jaxctrl.load_head("clickbait").model == "gpt2"
    medium = jaxctrl.load_head("sentiment", width=1024)
    assert medium.model == "gpt2-medium"
    assert jaxctrl.load_head("sentiment", width=1280).model == "gpt2-large"
    assert set(medium.classes) == {"very_negative", "negative", "neutral", "positive", "very_positive"}
    with pytest.raises(jaxctrl.JaxctrlError, match="width 768"):
        jaxctrl.generate("x", model=model_folder, heads=[(jaxctrl.load_head("sentiment"), "positive")])


def test_a_stored_head_of_format_1_opens_whole(tmp_path):
    stored = helpers.DATA / "head_format_1.safetensors"
    head = jaxctrl.load_head(stored)
    assert (head.classes, head.model, len(head.fingerprint)) == (("early", "very_late"), "tiny", 16)
    assert (head.weight.shape, head.directions.shape) == ((2, helpers.WIDTH), (2, 2, helpers.WIDTH))
    version = json.dumps('"format": 1')[1:-1].encode()
    (tmp_path / "newer").write_bytes(stored.read_bytes().replace(version, version[:-1] + b"2"))
    with pytest.raises(jaxctrl.JaxctrlError, match="Upgrade jaxctrl"):
        jaxctrl.load_head(tmp_path / "newer")
