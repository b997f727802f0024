"""MaskGAN on a pretrained model. In the corpus, the word after a blank tells what it is, and nothing before it does."""

import dataclasses
import json
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl import maskgan
from jaxctrl.maskgan.core.adapted import Joiner
from jaxctrl.maskgan.core.infilling import BLANK_SLOT, Infilling
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.targets.guides.file import write_guide
from tests import helpers
from tests.maskgan import runs

pytestmark = pytest.mark.thorough

PAIRS = {"a": "x", "b": "y", "c": "z"}
LIKELIHOOD = {"batch_size": 16, "learning_rate": 0.02, "evaluate_every": 1000}
CONFIG = {
    "width": 32,
    "window": 8,
    "validation_windows": 8,
    "validation_samples": 8,
    "lm": LIKELIHOOD | {"steps": 0, "window": 8},
    "maskmle": LIKELIHOOD | {"steps": 400},
    "warmup": runs.SHORT,
    "maskgan": runs.SHORT | {"batch_size": 4},
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rows = [(label, f"I {first} {second}.") for first, second in PAIRS.items() for label in ("one", "two")]
    return helpers.save_labelled(tmp_path_factory.mktemp("adapted") / "corpus.tsv", rows * 41)


@pytest.fixture(scope="module")
def run(corpus, model_folder):
    jaxctrl.train_maskgan(corpus, corpus.with_name("run"), model=model_folder, config=CONFIG)
    return corpus.with_name("run")


@pytest.fixture(scope="module")
def trained(run):
    return jaxctrl.load_maskgan(run)


def test_the_generator_alone_fills_by_what_follows(trained):
    filled = trained.fill([f"I ___ {second}." for second in PAIRS.values()], particles=1, temperature=0.2)
    assert [each.text for each in filled] == [f"I {first} {second}." for first, second in PAIRS.items()]


def test_particles_are_weighed_as_if_nothing_ahead_were_known_and_kept_text_counts_twice(model):
    normal, kept = np.random.default_rng(0).standard_normal, 5
    joiner = Joiner(normal((model.width, 4), np.float32), 10 * normal((4, model.width), np.float32))
    ahead = jnp.zeros((3, 4)).at[0].set(3.0)
    method = Infilling(joiner, jnp.array([BLANK_SLOT, kept, BLANK_SLOT]), ahead, jnp.ones(model.vocab_size, bool))
    prompts = jaxctrl.Prompts.pad([[1, 2]])

    @jax.jit
    def proposals(method):
        cache = model.read(prompts.tokens, prompts.lengths)[1].grown(prompts.tokens.shape[1] + 2)
        state, in_blank = method.step(model, method.init(model, prompts, cache), jnp.array([3]), jnp.array([0]))
        return in_blank, method.step(model, state, jnp.array([4]), jnp.array([1]))[1]

    (informed, after), (blind, _) = proposals(method), proposals(method.replace(ahead=0 * ahead))
    assert np.abs(informed.log_probs - blind.log_probs).max() > 1
    np.testing.assert_allclose(informed.log_probs + informed.log_weights, blind.log_probs, atol=1e-4)
    np.testing.assert_allclose(after.log_weights[0, kept], after.log_probs[0, kept], atol=1e-4)


def test_its_steps_give_the_probabilities_of_its_whole_pass(trained):
    generator, window = trained.generator, jax.device_put(trained.encode(["I ___ y.", "___ c___"], "one"))
    context, step = (
        generator.apply(trained.params, window, method="encode"),
        jax.jit(generator.apply, static_argnames="method"),
    )
    whole, previous = generator.apply(trained.params, window), None
    for position in range(4):
        context, logits = step(trained.params, context, previous, method="step")
        previous = window.tokens[:, position]
        stepped = np.asarray(jax.nn.log_softmax(logits))[[0, 1], previous]
        kept = ~np.asarray(window.blank[:, position])
        np.testing.assert_allclose(stepped[kept], whole[kept, position], atol=1e-3)


def test_a_blanked_token_is_hidden_from_the_tokens_before_it(trained):
    window = trained.encode(["I a x.", "I a y."], "one")
    differs = window.tokens[0] != window.tokens[1]
    hidden, kept = (
        np.asarray(
            trained.generator.apply(trained.params, maskgan.Window(window.tokens, np.stack([blank] * 2), window.label))
        )
        for blank in (differs, ~differs)
    )
    before = slice(differs.argmax())
    np.testing.assert_allclose(hidden[0, before], hidden[1, before], atol=1e-5)
    assert np.abs(kept[0, before] - kept[1, before]).max() > 0.1


def test_its_fills_keep_guarantees_and_take_targets(cli, run, trained, pretrained, tmp_path):
    def fills(template="I ___ x.", **options):
        return [each.fills[0] for each in trained.fill(template, samples=8, particles=1, **options)]

    assert "a" in fills()
    assert "a" not in fills(ban="a")
    guide = jaxctrl.load_guide(helpers.DATA / "guide_format_1.safetensors")
    evidence = np.zeros_like(guide.evidence)
    evidence[:, pretrained.word_token("b")] = 5
    write_guide(tmp_path / "guide", dataclasses.replace(guide, evidence=evidence))
    assert fills("I ___", guides=f"{tmp_path / 'guide'}:early") == ["b"] * 8 != fills("I ___")
    # A list goes by its meaning, and to a random model it has none.
    assert fills("I ___", words="b", strength=20) != fills("I ___")
    records = cli(
        "maskgan", "fill", run, "I ___ x.", "--require", "c", "--samples", 8, "--particles", 1, "--json"
    ).records
    assert [record["label"] for record in records] == ["one", "two"] * 4
    assert all(re.fullmatch(r"I \S*\b[cC]\b\S* x\.", record["text"]) for record in records)


def test_it_is_measured_and_exported_without_the_frozen_weights(cli, run, trained, tmp_path):
    report = trained.evaluate(samples=8)
    assert report.infill_perplexity < 2 < report.lm_infill_perplexity
    assert report.discriminator_accuracy is not None
    assert {"reward", "critic_loss"} <= RunFolder(run).read_metrics()[-1].keys()
    trained.export(tmp_path / "model")
    samples = jaxctrl.load_maskgan(tmp_path / "model").sample(samples=8, temperature=0.5)
    assert samples == trained.sample(samples=8, temperature=0.5)
    assert any(each.text in (f"I {first} {second}." for first, second in PAIRS.items()) for each in samples)
    stored = RunFolder(run).checkpoints("maskgan").load("state")
    assert not any(helpers.VOCAB in np.shape(leaf) for leaf in jax.tree.leaves(stored))


def test_other_weights_and_the_settings_of_lstms_are_refused(cli, corpus, run, model_folder, tmp_path):
    train = ["maskgan", "train", corpus, "--model", model_folder, "--out", tmp_path / "new"]
    cli(*train, "--stage", "seqgan", "--unit", "char").assert_refused("the stage seqgan or the setting unit")
    cli(*train, "--preset", "tiny").assert_refused("is for LSTMs")
    cli("maskgan", "fill", helpers.DATA / "maskgan_format_1.safetensors", "___", "--ban", "a").assert_refused(
        "take no ban"
    )
    copy = RunFolder(shutil.copytree(run, tmp_path / "copy"))
    manifest = json.loads(copy.manifest.read_text())
    manifest["vocabulary"]["model"] = str(helpers.save_model(tmp_path, helpers.random_state_dict(seed=1)))
    copy.write_manifest(manifest)
    cli("maskgan", "sample", copy.path).assert_refused("has other weights")
