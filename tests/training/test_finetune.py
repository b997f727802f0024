import json
import re
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.finetuning import ppo
from jaxctrl.io.labelled import Labelled
from jaxctrl.models.reading import continuation_log_probs
from jaxctrl.training.finetuning import rewards
from jaxctrl.training.finetuning.by_likelihood import ByLikelihood
from jaxctrl.training.finetuning.settings import FinetuneSettings
from tests import helpers
from tests.maskgan.runs import KILLED_WHILE_SAVING

SMALL = {"batch_size": 16, "length": 8, "learning_rate": 0.02}
FLAGS = ["--batch-size", 16, "--length", 8, "--learning-rate", 0.02]
EIGHT = {"samples": 8, "length": 8, "repetition_penalty": 1.0, "top_k": 4}


def share(samples, letters):
    written = re.findall(r"\S", "".join(sample.continuation for sample in samples))
    return np.mean([letter in letters for letter in written])


def weights(folder):
    return (folder / "adapter_model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def teachable(tmp_path_factory):
    """The usual tiny model cannot favour a whole class of letters, whose embeddings have nothing in common."""
    weights = {name: array * (0.2 if ".c_" in name else 1) for name, array in helpers.random_state_dict().items()}
    for axis, letters in enumerate(("abcd", "wxyz")):
        spellings = [space + letter for letter in letters for space in ("", helpers.SPACE)]
        weights["wte.weight"][list(map(helpers.TOKENS.index, spellings)), axis] = 2
    weights["wte.weight"] *= 4 / np.linalg.norm(weights["wte.weight"], axis=1, keepdims=True)
    weights["ln_f.weight"][:], weights["ln_f.bias"][:] = 0.7, 0
    return helpers.save_model(tmp_path_factory.mktemp("teachable"), weights)


@pytest.fixture(scope="module")
def loaded(teachable):
    return jaxctrl.load_model(teachable)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return helpers.save_labelled(tmp_path_factory.mktemp("finetune") / "data.tsv")


@pytest.fixture(scope="module")
def coded(labelled, teachable):
    report = jaxctrl.finetune(labelled, labelled.with_name("codes"), model=teachable, steps=120, **SMALL)
    assert (report.step, report.codes) == (120, ["early", "very_late"])
    assert report.validation_loss < 3
    return labelled.with_name("codes")


@pytest.fixture(scope="module")
def expert(labelled, teachable):
    jaxctrl.finetune(labelled, labelled.with_name("expert"), model=teachable, only="Early", steps=40, **SMALL)
    return labelled.with_name("expert")


def test_a_code_chooses_the_text_and_its_sample_can_be_made_again(coded):
    early, late = (jaxctrl.generate("", adapter=coded, code=code, **EIGHT) for code in ("early", "Very Late"))
    assert min(share(early, "abcd"), share(late, "wxyz")) > 0.7
    record = late[0].record()
    assert record["text"] == late[0].continuation
    assert jaxctrl.generate("", model=record["model"], **record["settings"])[0].record() == record
    assert (coded / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_a_run_that_is_killed_or_given_more_steps_ends_with_the_same_weights(cli, labelled, teachable, coded, tmp_path):
    command = ["finetune", labelled, "--model", teachable, *FLAGS, "--out", tmp_path]
    killed = helpers.python("-c", KILLED_WHILE_SAVING, "likelihood", 60, *command, "--steps", 80)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    result = cli(*command, "--steps", 120, "--json")
    assert "Resuming likelihood at step 40" in result.err
    assert weights(tmp_path) == weights(coded)
    assert (tmp_path / "metrics.jsonl").read_text() == (coded / "metrics.jsonl").read_text()
    assert cli(*command, "--steps", 120, "--json").records == result.records
    cli(*command, "--steps", 100).assert_refused("120 steps already")
    cli(*command, "--seed", 1).assert_refused("seed = 0")
    cli(*command[:1], helpers.save_labelled(tmp_path / "other", helpers.labelled_rows(9)), *command[2:]).assert_refused(
        "other texts"
    )
    assert weights(tmp_path) == weights(coded)


def test_an_unfinished_run_of_format_1_resumes(labelled, model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    settings = json.loads((tmp_path / "adapter" / "jaxctrl.json").read_text())["settings"]
    jaxctrl.finetune(labelled, tmp_path / "adapter", model=model_folder, steps=120, **SMALL)
    losses = [json.loads(line)["loss"] for line in (tmp_path / "adapter" / "metrics.jsonl").read_text().splitlines()]
    assert (settings["steps"], len(losses)) == (20, 6)
    assert losses[-1] < losses[1] < losses[0]


@pytest.mark.thorough
def test_ppo_earns_its_reward_adapts_its_penalty_and_resumes(loaded, tmp_path):
    calls = []

    def vowels(text):
        calls.append(text)
        return len(re.findall("[aeiou]", text[2:]))

    def train(name, steps):
        calls.clear()  # A function is known by all that it holds.
        options = {"scorer": vowels, "model": loaded, "kl_target": 6.0, "temperature": 1.0, "save_every": 10}
        return jaxctrl.finetune(["x:", "yz"], tmp_path / name, steps=steps, **SMALL, **options)

    report, _, _ = train("whole", 60), train("parts", 30), train("parts", 60)
    records = [json.loads(line) for line in (tmp_path / "whole" / "metrics.jsonl").read_text().splitlines()]
    assert {text[:2] for text in calls} == {"x:", "yz"}
    assert report.reward > 1.5 * records[0]["reward"]
    assert records[0]["kl"] < 6 < report.kl
    assert records[0]["kl_penalty"] < 0.15
    assert records[-1]["kl_penalty"] > records[-2]["kl_penalty"]
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


def test_heads_and_word_lists_reward_what_they_should(pretrained, head_file):
    texts = ["a b c d", "w x y z"]
    tokens = np.array([pretrained.tokenize(text) for text in texts], np.int32)
    finished = rewards.Finished(texts, jaxctrl.Prompts.pad([[helpers.END]] * 2), tokens, np.array([4, 4]))
    early, late = rewards.of_head(f"{head_file}:early", pretrained).rate(finished)
    assert 0 < late < 0.5 < early < 1
    assert rewards.of_words("B, c, z, ab").rate(finished._replace(texts=["A b B C", "abc"])).tolist() == [2, 0]


def test_advantages_follow_their_recursion_and_end_with_the_episode():
    rewards, values = np.random.default_rng(0).normal(size=(2, 1, 5)).astype("f")
    expected, following, value = np.zeros(5), 0.0, 0.0
    for place in (2, 1, 0):
        expected[place] = following = rewards[0, place] + value - values[0, place] + 0.95 * following
        value = values[0, place]
    np.testing.assert_allclose(ppo.advantages(rewards, values, (jnp.arange(5) < 3)[None])[0], expected, atol=1e-5)


@pytest.mark.thorough
def test_experts_add_the_difference_of_their_log_probabilities(loaded, teachable, expert, coded):
    options = {"model": loaded, "length": 1, "log_probs": True, "guide_candidates": helpers.VOCAB, "samples": 8}
    samples = jaxctrl.generate("m", expert=expert, anti_expert=coded, strength=0.4, **options)
    models = [loaded, *(jaxctrl.load_model(teachable, adapter=each) for each in (expert, coded))]
    every = [[token] for token in range(helpers.VOCAB)]
    own, wanted, unwanted = (
        np.concatenate(continuation_log_probs(each.model, [loaded.encode("m")] * len(every), every)) for each in models
    )
    expected = jax.nn.log_softmax(own + 0.8 * (wanted - unwanted))
    np.testing.assert_allclose(
        [each.log_probs[0] for each in samples], [expected[each.token_ids[0]] for each in samples], atol=1e-3
    )
    towards, away = (jaxctrl.generate("m", expert=expert, strength=strength, **EIGHT) for strength in (0.5, -0.5))
    assert share(towards, "abcd") > 0.3 > 0.05 > share(away, "abcd")


@pytest.mark.parametrize("method", ["pplm", "weighted", "vector", "guided"])
@pytest.mark.quick_cases("pplm", "guided")
def test_every_method_steers_on_top_of_an_adapter(loaded, expert, method):
    options = {"model": loaded, "adapter": expert, "words": "d,", "method": method, **EIGHT}
    still, steered = (
        jaxctrl.generate("a", strength=strength, **options) for strength in (0, 16 if method == "pplm" else 4)
    )
    assert share(still, "abcd") > 0.7
    assert share(steered, "d") > share(still, "d")


def test_a_file_of_samples_knows_its_adapter_by_its_weights(loaded, expert, coded, tmp_path):
    for option in ("adapter", "expert"):
        moved, out = shutil.copytree(expert, tmp_path / option), tmp_path / f"{option}.jsonl"
        for folder in (moved, expert):
            assert jaxctrl.generate_to_file("m", out, model=loaded, **{option: folder}, **EIGHT).samples == 8
        shutil.copy(coded / "adapter_model.safetensors", moved)
        with pytest.raises(jaxctrl.JaxctrlError, match="other contents"):
            jaxctrl.generate_to_file("m", out, model=loaded, **{option: moved}, **EIGHT)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--words", "a,", "--head", "h:1"], "one reward"),
        (["--kl-target", 3], "give a reward"),
        (["--words", "a,", "--only", "early"], "leave out the reward"),
        (["--only", "none"], "Choose from: early, very_late"),
        (["--rank", 0], "rank must"),
        (["--words", "a,"], "no column named 'prompt'"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(cli, labelled, teachable, tmp_path, flags, message):
    cli("finetune", labelled, "--model", teachable, "--out", tmp_path / "new", *flags).assert_refused(message)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("marker", ["", "<|endoftext|>"])
def test_a_whole_text_is_learnt_with_its_end(loaded, tmp_path, marker):
    text = "a b c d " * 7 + "w x"
    recipe = ByLikelihood(loaded, FinetuneSettings(), tmp_path, Labelled([text + marker], ["any"], [1]))
    assert [example.tokens for example in recipe.training] == [[*loaded.tokenize(text), helpers.END]]


def test_a_reward_that_never_varies_saves_no_adapter(loaded, tmp_path):
    with pytest.raises(jaxctrl.JaxctrlError, match="The reward was 0 for all of 32 texts"):
        jaxctrl.finetune(None, tmp_path, words="xylophone,", model=loaded, steps=2, **SMALL)
    assert not (tmp_path / "adapter_model.safetensors").exists()


def test_another_lambda_is_another_reward(loaded, tmp_path):
    jaxctrl.finetune(["a"], tmp_path, scorer=lambda text: len(set(text)), model=loaded, steps=1, **SMALL)
    with pytest.raises(jaxctrl.JaxctrlError, match="another reward"):
        jaxctrl.finetune(["a"], tmp_path, scorer=lambda text: -len(set(text)), model=loaded, steps=2, **SMALL)
