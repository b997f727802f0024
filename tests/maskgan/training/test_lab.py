"""Honest measures, runs that go on, comparing and exporting. The corpus is of lines, with padding and <unk>."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import jaxctrl
from jaxctrl.evaluation.metrics.diversity import unique_share
from jaxctrl.maskgan import comparison
from jaxctrl.maskgan.training.run_folder import RunFolder
from tests import helpers
from tests.maskgan import runs

CONFIG = runs.CONFIG | {
    "window": 10,
    "validation_windows": 64,
    "validation_samples": 64,
    "lm": runs.CONFIG["lm"] | {"steps": 20, "evaluate_every": 20, "window": 10},
    "warmup": {"steps": 20, "evaluate_every": 40, "lm_steps": 100},
    "maskgan": runs.SHORT | {"batch_size": 16, "learning_rate": 3e-4},
}
# The settings of the stored run of format 2, whose compiled steps these tests then share.
CONFIG["attention"] = "content"
CONFIG["warmup"] |= {"learning_rate": 0.0}
CONFIG["maskgan"] |= {"discriminator": "ratio", "critic": "counting", "discount": 0.5, "patience": 0}
CONFIG["maskgan"] |= {"discriminator_learning_rate": 3e-4}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("lab") / "corpus.tsv", np.random.default_rng(0)
    rows = [
        (label, f"the {rng.choice([animal, '<unk>'])} sat{rng.choice(['', ' on a mat', ' on a big log'])}")
        for _ in range(200)
        for label, animal in (("cats", "cat"), ("dogs", "dog"), ("cats", "kitten"))
    ]
    return helpers.save_labelled(path, rows)


@pytest.fixture(scope="module")
def run(corpus):
    heard = []
    jaxctrl.train_maskgan(corpus, corpus.with_name("run"), config=CONFIG, on_metrics=heard.append)
    assert all(record.pop("seconds") > 0 for record in heard)
    assert heard == RunFolder(corpus.with_name("run")).read_metrics()
    return corpus.with_name("run")


def changed(table, **values):
    return CONFIG | {table: CONFIG[table] | values}


def padded(run, folder, window):
    """A copy whose validation rows have four more markers."""
    copy = RunFolder(shutil.copytree(run, folder))
    tokens, labels = copy.read_arrays("validation", "tokens", "labels")
    copy.write_arrays("validation", tokens=np.pad(tokens, ((0, 0), (0, 4)), constant_values=1), labels=labels)
    manifest = json.loads(copy.manifest.read_text())
    manifest["settings"]["window"] = window
    copy.write_manifest(manifest)
    return folder


@pytest.mark.thorough
def test_no_measure_changes_when_padding_is_added(run, tmp_path):
    def measures(folder, stage, **options):
        return jaxctrl.load_maskgan(folder, stage).evaluate(samples=16, temperature=0.3, **options) | {"stage": 0}

    assert measures(padded(run, tmp_path / "text", 10), "maskgan") == measures(run, "maskgan")
    # A model without an encoder is the same model in a wider window, where its samples have more padding too.
    wider = padded(run, tmp_path / "window", 14)
    assert measures(wider, "lm") == pytest.approx(measures(run, "lm"), rel=1e-5)
    as_the_paper = [measures(folder, "lm", markers="paper") for folder in (run, wider)]
    assert as_the_paper[1]["unique_4grams"] < 0.8 * as_the_paper[0]["unique_4grams"]


def test_the_measures_are_those_of_the_printed_samples(run):
    model = jaxctrl.load_maskgan(run)
    report = model.evaluate(samples=16)
    texts = [each.text.split() for each in model.sample(samples=16)]
    assert report.sample_length == np.mean(list(map(len, texts)))
    assert report.unique_2grams == unique_share(texts, 2)
    words = [word for each in model.sample(samples=16, allow_markers=True) for word in each.text.split()]
    assert report.unknown_share == words.count("<unk>") / len(words) > 0


def test_the_papers_discriminator_learns(run, corpus, tmp_path):
    config = CONFIG | {
        "maskgan": {"batch_size": 16},
        "warmup": {"steps": 300, "evaluate_every": 300, "learning_rate": 0.02},
    }
    best = jaxctrl.train_maskgan(corpus, tmp_path, config=config, stages=["warmup"], start_from=run)
    network, _ = jaxctrl.load_maskgan(tmp_path, "maskmle").discriminator
    assert type(network) is jaxctrl.maskgan.Seq2SeqDiscriminator
    assert best["warmup"].discriminator_accuracy > 0.7


def test_the_ratio_discriminator_learns_and_an_untrained_one_is_warned_of(run, caplog):
    model = jaxctrl.load_maskgan(run, "maskmle")
    assert model.evaluate(samples=30).discriminator_accuracy > 0.65
    assert "chance" not in caplog.text
    real, scrambled = model.realness(["the cat sat on a mat", "the mat a on sat cat"], "cats")
    assert real > 0.5 > scrambled
    judge = model._judge
    judge.params["params"]["mixture"] = jnp.array([-0.05, -0.05, 0])
    assert model.evaluate(samples=30).discriminator_accuracy == 0.5
    assert "which is chance" in caplog.text


def test_encode_gives_a_window_for_the_pure_functions(run):
    model = jaxctrl.load_maskgan(run)
    window = model.encode(["The ___ sat", "zebra"], "dogs")
    assert [model.tokens[token] for token in window.tokens[0, :4]] == ["the", "<unk>", "sat", "<eos>"]
    assert (np.argwhere(window.blank).tolist(), window.label.tolist()) == ([[0, 1]], [1, 1])
    assert model.discriminator[1]["params"]["mixture"].shape == (3,)
    with pytest.raises(jaxctrl.JaxctrlError, match="the window has 10"):
        model.encode("the " * 11, "dogs")


@pytest.mark.thorough
def test_a_run_takes_more_steps_or_another_start_and_ends_as_an_unbroken_one(corpus, run, tmp_path):
    other = tmp_path / "other"
    source = shutil.copytree(run, tmp_path / "source")
    jaxctrl.train_maskgan(
        corpus, other, config=changed("maskgan", learning_rate=0.5), start_from=f"{source}:warmup", stages=["warmup"]
    )
    shutil.rmtree(source)
    jaxctrl.train_maskgan(corpus, other, config=changed("maskgan", steps=2), start_from=f"{source}:warmup")
    jaxctrl.train_maskgan(corpus, other, config=CONFIG)
    runs.assert_same_weights(run, other, ["lm", "warmup", "maskgan"])
    assert RunFolder(other).read_metrics() == RunFolder(run).read_metrics()
    for config, start, message in [
        (changed("maskgan", steps=2), None, "maskgan.steps = 4, not 2"),
        (changed("warmup", steps=90), None, "warmup.steps = 20, not 90.*--from"),
        (CONFIG | {"width": 8}, run, "width = 16, not 8"),
        (CONFIG, f"{run}:seqgan", "has not finished seqgan"),
    ]:
        with pytest.raises(jaxctrl.JaxctrlError, match=message):
            jaxctrl.train_maskgan(corpus, tmp_path / "new" if start else other, config=config, start_from=start)
    assert not (tmp_path / "new").exists()


@pytest.mark.thorough
def test_a_users_optimiser_and_reward_train_and_resume(corpus, run, tmp_path):
    mat = jaxctrl.load_maskgan(run).tokens.index("mat")

    def likes_mats(window, rewards):
        return (window.tokens == mat).astype(float)

    def train(steps, **own):
        config = changed("maskgan", steps=steps, evaluate_every=15, baseline="moving_average") | {
            "warmup": {"steps": 0, "lm_steps": 0}
        }
        jaxctrl.train_maskgan(corpus, tmp_path, config=config, start_from=run, **own)
        return [record["reward"] for record in RunFolder(tmp_path).read_metrics() if "reward" in record]

    own = {"optimizer": {"maskgan": optax.rmsprop(0.003)}, "reward": likes_mats}
    train(15, **own)
    with pytest.raises(jaxctrl.JaxctrlError, match="the reward likes_mats, and now has none"):
        train(30)
    first, second = train(30, **own)
    assert second > 1.5 * first > 0
    assert "nu" in str(RunFolder(tmp_path).checkpoints("maskgan").load("state")["generator"]["optimizer_state"]["0"])


def test_label_strength_can_be_raised_later_and_favours_a_labels_words(corpus, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")

    def dogs():
        return sum(each.text.count("dog") for each in jaxctrl.load_maskgan(copy).sample(samples=16, label="dogs"))

    before = dogs()
    jaxctrl.train_maskgan(corpus, copy, config=CONFIG | {"label_strength": 4.0})
    assert dogs() > before + 4


def test_an_export_fills_and_samples_as_its_run_does(cli, run, tmp_path):
    path = tmp_path / "model.safetensors"
    assert cli("maskgan", "export", run, "--out", path).code == 0
    for command, *flags in (["sample"], ["fill", "the ___ ___"], ["sample", "--particles", 2]):
        ours, exported = (
            cli("maskgan", command, each, *flags, "--samples", 4, "--json").records for each in (run, path)
        )
        assert ours == exported
    assert b"sat on" not in path.read_bytes()
    cli("maskgan", "export", run, "--out", path).assert_refused("exists already")
    cli("maskgan", "evaluate", path).assert_refused("Give the run's folder")
    cli("maskgan", "sample", path, "--stage", "lm").assert_refused("holds only")
    cli("maskgan", "sample", run, "--stage", "lm", "--particles", 2).assert_refused("need the odds")
    cli("maskgan", "sample", helpers.DATA / "guide_format_1.safetensors").assert_refused("is not a MaskGAN")
    cli("maskgan", "fill", "the ___ said").assert_refused("run is missing", "`jaxctrl fill`")


def test_an_export_of_format_2_opens():
    samples = jaxctrl.load_maskgan(helpers.DATA / "maskgan_format_2.safetensors").sample(samples=2, particles=2)
    assert [each.text for each in samples] == ["log <eos> the dog sat on a log", "sat on a log <eos> the cat sat"]


def test_an_export_of_format_1_and_a_run_of_format_2_open_and_resume(corpus, tmp_path):
    stored = json.loads((helpers.DATA / "maskgan_format_1.json").read_text())
    model = jaxctrl.load_maskgan(helpers.DATA / "maskgan_format_1.safetensors")
    assert [each.text for each in model.sample(samples=4, particles=2)] == stored["samples"]
    shutil.unpack_archive(helpers.DATA / "run_format_2.zip", tmp_path)
    best = jaxctrl.train_maskgan(corpus, tmp_path, config={"maskgan": {"steps": 4}})
    assert best["maskgan"] == pytest.approx(stored["best"], rel=2e-3)
    last = RunFolder(tmp_path).read_metrics()[-1]
    for name in ("step", "validation_perplexity", "gradient_norm"):
        assert last[name] == pytest.approx(stored["last"][name], rel=1e-2)


@pytest.mark.thorough
def test_three_commands_lead_to_the_table_and_a_sheet(cli, corpus, run, tmp_path):
    short = {"ratio": runs.SHORT | {"lm_steps": 2}, "ratiogan": {"steps": 0, "batch_size": 16}}
    flags = ["--config", runs.write_config(tmp_path / "config", CONFIG | short), "--out", tmp_path / "runs"]
    flags += [f"--stage={stage}" for stage in ("lm", "maskmle", "ratio", "ratiogan")]
    assert cli("maskgan", "train", corpus, *flags, "--seed", 1, "--seeds", 1).code == 0
    folders, plot = [run, tmp_path / "runs" / "seed-1"], tmp_path / "plot.png"
    result = cli("maskgan", "compare", *folders, "--samples", 16, "--particles", 2, "--plot", plot, "--json")
    rows = {row["stage"]: row for row in result.records if row["temperature"] == 1}
    assert {stage: row["runs"] for stage, row in rows.items()} == {
        "lm": 2,
        "maskmle": 2,
        "ratiogan": 2,
        "maskmle, resampled": 2,
    }
    assert rows["maskmle"]["over_curve"] == pytest.approx(1)
    low, high = rows["lm"]["intervals"]["sample_perplexity"]
    assert low < rows["lm"]["sample_perplexity"] < high
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "its own language model" not in result.err
    alone = cli("maskgan", "compare", run, "--samples", 16, "--particles", 2)
    assert "its own language model" in alone.err
    assert "maskmle, resampled" in alone.out

    samples = [cli("maskgan", "sample", run, "--stage", stage, "--json").out for stage in ("lm", "maskgan")]
    (tmp_path / "samples.jsonl").write_text("".join(samples))
    assert jaxctrl.write_ab_sheet(tmp_path / "samples.jsonl", tmp_path / "sheet.csv") == 5


def test_a_point_is_held_against_the_curve_at_its_own_diversity():
    curve = [{"self_bleu": x, "sample_perplexity": y, "reverse_perplexity": 10 * x} for x, y in ((0.4, 25), (0.1, 100))]
    point = {"self_bleu": 0.2, "sample_perplexity": 40, "reverse_perplexity": 3}
    assert comparison.against(curve, point) == pytest.approx({"over_curve": 0.8, "reverse_over_curve": 1.5})
    assert comparison.against(curve, point | {"self_bleu": 0.5})["over_curve"] is None


def test_tensorboard_gets_times_and_gradient_norms(run):
    (events,) = (run / "tensorboard" / "maskgan").iterdir()
    assert all(name in events.read_bytes() for name in (b"seconds_a_step", b"gradient_norm", b"sample_perplexity"))


def test_a_run_goes_on_with_its_stored_settings_whatever_its_preset_is_today(tmp_path):
    shutil.unpack_archive(helpers.DATA / "run_format_1.zip", tmp_path)
    stored, arguments = (tmp_path / "run" / "run.json").read_text(), (tmp_path / "corpus.txt", tmp_path / "run")
    assert "lm" in jaxctrl.train_maskgan(*arguments, preset="tiny", stages=["lm"])
    assert (
        json.loads((tmp_path / "run" / "run.json").read_text())["settings"]["width"]
        == json.loads(stored)["settings"]["width"]
    )
    with pytest.raises(jaxctrl.JaxctrlError, match="seed = "):
        jaxctrl.train_maskgan(*arguments, preset="tiny", seed=77)


@pytest.mark.parametrize("is_missing", [True, False])
def test_an_export_with_a_missing_tensor_or_a_nan_is_damaged(cli, tmp_path, is_missing):
    with safe_open(helpers.DATA / "maskgan_format_1.safetensors", "numpy") as file:
        tensors, about = {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata()
    name = next(name for name in tensors if name.startswith("generator"))
    tensor = tensors.pop(name)
    save_file(tensors | ({} if is_missing else {name: tensor * np.nan}), tmp_path / "model", about)
    cli("maskgan", "sample", tmp_path / "model").assert_refused("damaged")


def test_a_blank_may_take_several_words():
    model = jaxctrl.load_maskgan(helpers.DATA / "maskgan_format_1.safetensors")
    counts = {len(filled.text.split()) - 1 for filled in model.fill("the ___{2,3}", samples=16)}
    assert counts == {2, 3}
