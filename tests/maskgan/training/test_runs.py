import json
import shutil
import signal

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.io.lock import exclusive
from jaxctrl.maskgan.training.presets import PRESETS
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, RunSettings
from tests import helpers
from tests.maskgan import runs


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return runs.write_corpus(tmp_path_factory.mktemp("corpus") / "corpus.txt")


@pytest.fixture(scope="module")
def train(corpus):
    return ["maskgan", "train", corpus, "--config", runs.write_config(corpus.with_name("config.toml")), "--out"]


@pytest.fixture(scope="module")
def run(corpus):
    jaxctrl.train_maskgan(corpus, corpus.with_name("run"), config=runs.CONFIG, stages=[*DEFAULT_STAGES, "seqgan"])
    return corpus.with_name("run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.thorough
def test_a_killed_run_resumes_to_the_same_weights(cli, train, run, tmp_path):
    for stage, step in [("lm", 150), ("maskgan", 4)]:
        killed = helpers.python("-c", runs.KILLED_WHILE_SAVING, stage, step, *train, tmp_path)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"stage": "torn')
    result = cli(*train, tmp_path)
    assert result.code == 0, result.err
    assert "Resuming maskgan at step 2" in result.err
    runs.assert_same_weights(run, tmp_path, DEFAULT_STAGES)
    assert RunFolder(tmp_path).read_metrics() == [
        record for record in RunFolder(run).read_metrics() if record["stage"] != "seqgan"
    ]
    assert [path.name for path in (tmp_path / "checkpoints" / "maskgan").iterdir()] == ["4"]


@pytest.mark.thorough
def test_a_stored_run_of_format_4_resumes_and_ends_once_its_discriminator_stays_at_chance(corpus, tmp_path, caplog):
    shutil.unpack_archive(helpers.DATA / "run_format_4.zip", tmp_path)
    for _ in range(2):
        jaxctrl.train_maskgan(corpus, tmp_path, config={"maskgan": {"steps": 1000}})
        last = RunFolder(tmp_path).read_metrics()[-1]
        assert (last["step"], last["validation_perplexity"]) == (10, pytest.approx(1.78989, rel=2e-3))
    assert caplog.text.count("ends at step 10, since its discriminator was at chance") == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_the_stage_maskgan_is_the_papers_in_every_preset(preset):
    own = RunSettings().overridden(PRESETS[preset]).maskgan
    assert (own.discriminator, own.critic, own.baseline, own.discount) == ("seq2seq", "paper", "critic", 0.89072)


def test_a_run_learns_and_keeps_the_best_of_each_stage(run):
    records = RunFolder(run).read_metrics()
    perplexities = [record["validation_perplexity"] for record in records if record["stage"] == "lm"]
    assert perplexities[-1] < 2 < perplexities[0]
    assert jaxctrl.load_maskgan(run, "lm").evaluate(samples=8)["lm_perplexity"] < 2
    for stage, measure in [("maskmle", "validation_perplexity"), ("maskgan", "sample_perplexity")]:
        best = RunFolder(run).checkpoints(stage).load("scores")["best"]
        eligible = [
            record
            for record in records
            if record["stage"] == stage and record.get("unique_4grams", 1) >= best.get("unique_4grams", 1)
        ]
        assert best[measure] == pytest.approx(min(record[measure] for record in eligible))
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_other_settings_corpora_and_folders_are_refused_and_left_alone(cli, train, run, tmp_path):
    before, other = contents(run), runs.write_corpus(tmp_path / "other.txt", seed=1)
    cli(*train, run, "--seed", 1).assert_refused("seed = 0, not 1")
    cli(*train[:2], other, *train[3:], run).assert_refused("another corpus")
    cli(*train, run, "--valid", other).assert_refused("another corpus or validation text")
    with exclusive(run / ".lock", run):
        cli(*train, run).assert_refused("Another run")
    assert contents(run) == before
    cli(*train, tmp_path).assert_refused("holds other files")
    cli(*train, tmp_path / "new", "--stage", "maskgan").assert_refused("--stage warmup")
    assert list(tmp_path.iterdir()) == [other]


def test_a_diverging_run_stops_and_keeps_its_last_good_state(corpus, tmp_path):
    config = runs.CONFIG | {"lm": runs.CONFIG["lm"] | {"learning_rate": 1e6, "schedule": "constant"}}
    with pytest.raises(jaxctrl.JaxctrlError, match=r"lm diverged .* keeps what was saved"):
        jaxctrl.train_maskgan(corpus, tmp_path, config=config)
    kept = RunFolder(tmp_path).checkpoints("lm").load("best")
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(kept))
    with pytest.raises(jaxctrl.JaxctrlError, match="stopped before the first evaluation of lm"):
        jaxctrl.load_maskgan(tmp_path).fill("the ___ sat")


@pytest.mark.parametrize(
    ("generator", "adversarial"),
    [
        ("left_to_right", {"discriminator": "bidirectional", "baseline": "half_batch", "complement": True}),
        ("seq2seq", {"discriminator": "convolutional", "mask": "random"}),
    ],
)
@pytest.mark.thorough
def test_the_options_train_on_labelled_characters(cli, tmp_path, generator, adversarial):
    (tmp_path / "corpus").write_text("up\tABAB\n" * 40 + "down\txyxyxy\n" * 40)
    config = runs.CONFIG | {"generator": generator, "maskgan": runs.SHORT | {"batch_size": 4} | adversarial}
    config["maskmle"] = config["maskmle"] | {"steps": 300, "evaluate_every": 300, "learning_rate": 0.02}
    jaxctrl.train_maskgan(tmp_path / "corpus", tmp_path / "run", config=config, unit="char")
    records = cli("maskgan", "sample", tmp_path / "run", "--samples", 2, "--temperature", 0.01, "--json").records
    assert [(record["label"], record["text"]) for record in records] == [("down", "xyxyxy"), ("up", "ABAB")]
    assert (
        cli("maskgan", "fill", tmp_path / "run", "___B______", "--label", "up", "--temperature", 0.01).out
        == "up: ABAB\n"
    )


def test_fill_returns_the_users_words_as_typed(cli, run):
    template = "The  Zèbre sat ___ a mat, " + "the cat sat on a log " * 3 + "the dog sat on ___"
    result = cli("maskgan", "fill", run, template, "--samples", 3, "--temperature", 0.1, "--json")
    assert [record["fills"] for record in result.records] == [["on", "a"]] * 3
    assert result.records[0]["template"] == template
    assert result.records[0]["text"] == template.replace("___", "on", 1).replace("___", "a")
    assert "Zèbre" in result.err


def test_a_fill_is_no_marker_unless_asked_for(cli, run, tmp_path):
    (tmp_path / "templates").write_text("the ___ sat\non a mat ___ the\n")

    def fills(*flags):
        records = cli(
            "maskgan", "fill", run, "--templates", tmp_path / "templates", "--samples", 30, "--json", *flags
        ).records
        return {fill for record in records for fill in record["fills"]}

    assert fills().isdisjoint({"<unk>", "<eos>"})
    assert fills("--allow-markers") >= {"<unk>", "<eos>"}


def test_a_sample_depends_on_the_seed_and_not_on_its_neighbours(run):
    model = jaxctrl.load_maskgan(run)
    few, many, reseeded = (
        model.sample(samples=3, length=30),
        model.sample(samples=20, length=30),
        model.sample(samples=3, length=30, seed=1),
    )
    assert few == many[:3] != reseeded
    assert [len(each.text.split()) for each in few] == [30] * 3


@pytest.mark.parametrize("stage", ["maskmle", "seqgan"])
def test_evaluate_sees_a_cold_model_lose_diversity(cli, run, corpus, stage):
    warm, cold = (
        cli(
            "maskgan",
            "evaluate",
            run,
            "--test",
            corpus,
            "--stage",
            stage,
            "--samples",
            40,
            "--temperature",
            temperature,
            "--json",
        ).records[0]
        for temperature in (2, 0.01)
    )
    assert warm["infill_perplexity"] == cold["infill_perplexity"] < 3
    for measure in ("sample_perplexity", "unique_4grams"):
        assert cold[measure] < warm[measure]
    for measure in ("self_bleu", "overlap_3grams"):
        assert cold[measure] > warm[measure]


@pytest.mark.thorough
def test_the_critic_cuts_the_gradients_variance(run):
    model = jaxctrl.load_maskgan(run)
    critic, constant, none = (model.gradient_variance(name, draws=8) for name in ("critic", "constant", "none"))
    assert 0 < critic < none / 2
    assert 0 < constant < none / 2
    assert constant != critic


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no blank"], "has no blank"),
        (["a ____"], "three underscores"),
        ([], "either a template"),
        (["___", "--stage", "best"], "It has: lm, maskmle"),
        (["___", "--label", "good"], "without labels"),
        (["___", "--temperature", 0], "temperature must be"),
    ],
)
def test_fill_refuses_bad_input(cli, run, arguments, message):
    cli("maskgan", "fill", run, *arguments).assert_refused(message)


def test_a_damaged_newer_or_foreign_folder_is_explained(cli, run, tmp_path):
    cli("maskgan", "sample", tmp_path).assert_refused("not a MaskGAN run")
    copy = shutil.copytree(run, tmp_path / "copy")
    for path in contents(copy / "checkpoints" / "maskgan"):
        path.write_bytes(path.read_bytes()[:20])
    cli("maskgan", "sample", copy).assert_refused("is damaged")
    (copy / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"format": 99}))
    cli("maskgan", "sample", copy).assert_refused("Upgrade jaxctrl")


def test_a_topic_steers_the_fills_and_leaves_the_rest(cli, run):
    word = jaxctrl.load_maskgan(run).tokens[-1]

    def fills(*arguments):
        result = cli("maskgan", "fill", run, "Hello ___ ___!", "--samples", 64, "--json", *arguments)
        assert all(record["text"].startswith("Hello ") for record in result.records)
        return [fill for record in result.records for fill in record["fills"]], result.err

    plain, _ = fills()
    steered, warnings = fills("--words", f"{word}, zebra", "--strength", 10)
    assert fills("--words", word, "--strength", 0)[0] == plain
    assert steered.count(word) > plain.count(word)
    assert "left out: zebra" in warnings
    cli("maskgan", "fill", run, "___", "--words", "zebra").assert_refused("knows no word")
