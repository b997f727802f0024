"""An instruction's vector: its training, its use and its files."""

import dataclasses
import shutil
import subprocess

import gguf
import numpy as np
import pytest

import jaxctrl
from benchmarks import llama_cpp
from jaxctrl.targets.vectors.file import read_vector, write_vector
from jaxctrl.training import vectors
from tests import helpers

STORED = helpers.DATA / "vector_format_1.safetensors"
INSTRUCTION = "z z z z"


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return jaxctrl.load_model(helpers.save_llama(tmp_path_factory.mktemp("deep"), num_hidden_layers=4))


@pytest.fixture(scope="module")
def trained(deep, tmp_path_factory):
    path = tmp_path_factory.mktemp("vector") / "z.safetensors"
    return path, jaxctrl.train_vector(INSTRUCTION, path, model=deep, steps=200)


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "z.gguf"
    return path, jaxctrl.export_vector(trained[0], path, steps=200)


def test_generate_adds_the_vector_where_it_was_learnt(deep, trained):
    path, report = trained
    assert report.after < 0.9 * report.before
    assert read_vector(str(path)).about.instruction == INSTRUCTION
    sample = jaxctrl.generate("It was", model=deep, vectors=path, length=8, log_probs=True, token_healing=False)[0]
    prompt = deep.encode("It was")
    tokens = np.array([prompt + sample.token_ids])
    is_steered = np.arange(tokens.shape[1]) >= len(prompt) - 1
    offset = read_vector(str(path)).direction[:, None, None] * is_steered[None, None, :, None]
    logits = np.asarray(deep.model.logits(deep.model.prefill(tokens, offset).hidden))[0, len(prompt) - 1 : -1]
    expected = logits[np.arange(len(logits)), sample.token_ids] - np.logaddexp.reduce(logits, axis=1)
    assert sample.log_probs == pytest.approx(expected, abs=1e-3)
    assert sample.kl > 0


def test_vectors_add_and_go_below_zero(deep, tmp_path):
    stored = read_vector(str(STORED))
    write_vector(other := tmp_path / "other", dataclasses.replace(stored, direction=stored.direction[::-1]))

    def added(**options):
        vector = jaxctrl.steering_vector(model=deep, **options)
        return np.asarray(vector.direction * vector.strength)

    assert stored.direction[3, :2] == pytest.approx([0.097145, 0.095602], abs=1e-6)
    assert added(vectors=STORED, strength=-2) == pytest.approx(-2 * stored.direction)
    assert added(vectors=f"{STORED}@3", avoid=other) == pytest.approx(3 * stored.direction - stored.direction[::-1])


def test_a_vector_is_never_ignored_or_misapplied(deep, pretrained, topic, tmp_path, cli, caplog):
    spec = helpers.spec(model=deep, vectors=STORED, topics=topic)
    assert (spec.method, spec.as_options()["guides"]) == ("vector", [topic])
    assert "other weights" not in caplog.text
    for options, message in [
        ({"topics": topic, "method": "pplm"}, "cannot steer by"),
        ({"topics": topic, "fast": True}, "cannot steer by"),
        ({"method": jaxctrl.Plain()}, "cannot steer by"),
        ({"model": pretrained}, "other sizes"),
        ({"vectors": topic}, "is not a vector"),
        ({"vectors": "absent"}, "no file absent"),
    ]:
        with pytest.raises(jaxctrl.JaxctrlError, match=message):
            helpers.request("x", **{"model": deep, "vectors": STORED} | options)
    cli("vector", "train", "--instruction", " ", "--model", "x", "--out", tmp_path / "v").assert_refused("is empty")
    cli("vector", "export", STORED, "--out", STORED).assert_refused("exists already")


@pytest.mark.thorough
def test_the_export_has_llama_cpps_layout(trained, exported):
    reader = gguf.GGUFReader(exported[0])
    assert exported[1].after < exported[1].before == pytest.approx(trained[1].before, rel=1e-3)
    assert reader.fields["general.architecture"].contents() == "controlvector"
    assert [(each.name, each.data.shape, each.data.dtype) for each in reader.tensors] == [
        (f"direction.{block}", (helpers.WIDTH,), np.float32) for block in (1, 2)
    ]


def last_logits(model, prompt, *flags):
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    saving = ["--save-logits", "--logits-output-dir", model.parent]
    subprocess.run(["llama-debug", "-m", model, "-p", prompt, *exact, *saving, *flags], check=True, capture_output=True)
    return np.fromfile(model.with_name(f"llamacpp-{model.stem}.bin"), np.float32)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-debug"), reason="needs llama.cpp")
def test_llama_cpp_applies_the_export_as_it_was_fitted(deep, exported, tmp_path):
    model = llama_cpp.write_model(tmp_path / "deep.gguf", *helpers.random_llama(num_hidden_layers=4), deep.tokenizer)
    direction = np.pad([each.data for each in gguf.GGUFReader(exported[0]).tensors], ((2, 0), (0, 0)))
    plain, steered = (
        np.asarray(deep.model.logits(deep.model.prefill(np.array([deep.tokenize("It was a")]), offset).hidden))[0, -1]
        for offset in (None, direction[:, None])
    )
    assert abs(steered - plain).max() > 0.1
    assert last_logits(model, "It was a") == pytest.approx(plain, abs=1e-3)
    assert last_logits(model, "It was a", "--control-vector", exported[0]) == pytest.approx(steered, abs=1e-3)


@pytest.mark.thorough
def test_a_vector_that_does_not_help_is_not_saved(deep, tmp_path, monkeypatch, cli):
    train = ["vector", "train", "--instruction", INSTRUCTION, "--model", deep.name, "--steps", 8, "--out"]
    assert "12 held-out replies" in cli(*train, tmp_path / "helps").out
    monkeypatch.setattr("jaxctrl.training.directions._RATE", 30.0)
    cli(*train, tmp_path / "z").assert_refused("not saved")
    assert not (tmp_path / "z").exists()


def test_a_vector_with_which_replies_stop_answering_is_refused(deep, monkeypatch):
    def checked(*answering):
        counts = iter(answering)
        monkeypatch.setattr(vectors, "nats_from_questions", lambda *_: 20 * (np.arange(24) < next(counts)))
        return vectors._require_answers(deep, read_vector(str(STORED)), 0, lambda *_: None)

    assert checked(24, 12) == [1, 0.5]
    with pytest.raises(jaxctrl.JaxctrlError, match="with it 25% of replies answer their request, and without it 100%"):
        checked(24, 6)
