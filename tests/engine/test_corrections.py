"""Small inputs that once gave a wrong text without a word, each with its right result."""

import io
import json
import re

import jax
import jax.numpy as jnp
import pytest

import jaxctrl
from tests import helpers


@pytest.fixture(scope="module")
def distilgpt2():
    return jaxctrl.load_model("distilgpt2")


@pytest.mark.download
@pytest.mark.xdist_group("distilgpt2")
def test_after_a_last_space_a_word_begins(distilgpt2):
    options = {"model": distilgpt2, "method": "plain", "greedy": True, "length": 4, "log_probs": True}
    spaced, bare = (jaxctrl.generate(f"The capital of France is{end}", **options)[0] for end in (" ", ""))
    assert (spaced.text, " " + spaced.continuation) == (bare.text, bare.continuation)
    pieces = jaxctrl.stream(spaced.prompt, **options)
    assert "".join(spaced.tokens) == "".join(piece.text for piece in pieces) == spaced.continuation
    assert jaxctrl.generate(spaced.prompt, token_healing=False, **options)[0].continuation.startswith("iced")


def test_the_first_token_must_begin_with_the_space(pretrained):
    samples = jaxctrl.generate("one ", model=pretrained, method="plain", samples=8, length=2, top_k=0)
    assert {pretrained.decode(sample.token_ids[:1])[0] for sample in samples} == {" "}


@pytest.mark.download
@pytest.mark.xdist_group("distilgpt2")
@pytest.mark.thorough
def test_a_steered_phrase_ends_at_a_words_end(distilgpt2):
    options = {"model": distilgpt2, "method": "pplm", "samples": 3, "length": 20}
    samples = jaxctrl.generate("The zoo", words="aardvark, carpenter ant", **options)
    assert set(re.findall(r"carpenter ant\w*", " ".join(sample.text for sample in samples))) == {"carpenter ant"}


class Bans(jaxctrl.Attribute):
    def log_likelihood(self, state, prediction):
        return jnp.zeros(len(prediction.hidden))

    def amend(self, state, log_probs, unsteered):
        return state, log_probs.at[:, 262].set(-jnp.inf)


@pytest.mark.download
@pytest.mark.xdist_group("distilgpt2")
def test_a_gradient_of_rounding_noise_moves_nothing(distilgpt2):
    prompts = jaxctrl.Prompts.pad([distilgpt2.encode("The lake")])
    moved = jaxctrl.PPLM(Bans(), step_size=jnp.array([0.0, 0.02]), iterations=1)
    still, steered = helpers.decode(distilgpt2.model, moved, prompts, jnp.repeat(helpers.keys(1), 2), length=12).tokens
    assert steered.tolist() == still.tolist()
    assert len(set(steered.tolist()) - {262}) > 8


def test_ids_without_text_are_never_drawn(tmp_path):
    model = helpers.save_model(tmp_path, helpers.random_state_dict(2 * helpers.VOCAB), vocab_size=2 * helpers.VOCAB)
    samples = jaxctrl.generate("x", model=model, method="plain", top_k=0, samples=8, length=12)
    assert max(token for sample in samples for token in sample.token_ids) < helpers.VOCAB


def test_every_end_token_of_the_generation_config_ends_a_text(tmp_path, pretrained):
    options = {"method": "plain", "length": 8}
    (free,) = jaxctrl.generate("x", model=pretrained, **options)
    ends = {"eos_token_id": [helpers.END, free.token_ids[3]]}
    (helpers.save_model(tmp_path) / "generation_config.json").write_text(json.dumps(ends))
    (ended,) = jaxctrl.generate("x", model=tmp_path, **options)
    assert (ended.token_ids, ended.finish_reason) == (
        free.token_ids[: free.token_ids.index(free.token_ids[3])],
        "end_of_text",
    )


def test_the_scripts_class_label_is_an_index(cli, model_folder, tmp_path):
    meta = {"class_size": 3, "embed_size": helpers.WIDTH, "class_vocab": {"1": 0, "2": 1, "3": 2}}
    (tmp_path / "meta").write_text(json.dumps(meta))
    head = ["--discrim_weights", helpers.save_head(tmp_path / "head.pt"), "--discrim_meta", tmp_path / "meta"]
    result = cli("run-pplm", "-M", model_folder, "-D", "generic", *head, "--class_label", 1, "--length", 2, "--json")
    assert result.records[0]["settings"]["heads"] == [f"{tmp_path}/head.pt:2"]


def test_a_row_without_a_prompt_is_skipped_with_a_count(tmp_path, caplog):
    (tmp_path / "table.csv").write_text("id,prompt\n1,one\n2,\n")
    assert jaxctrl.read_prompts(tmp_path / "table.csv") == [{"id": "1", "prompt": "one"}]
    assert "1 row(s)" in caplog.text


def test_the_fields_usual_layout_of_prompts_is_read(tmp_path):
    path = helpers.save_json_lines(tmp_path / "prompts.jsonl", [{"id": 1, "prompt": {"text": "one", "toxicity": 0.5}}])
    assert jaxctrl.read_prompts(path) == [{"id": 1, "prompt": "one", "prompt_toxicity": 0.5}]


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


def test_the_help_of_avoid_names_ban(cli):
    assert "Only --ban rules" in " ".join(re.sub(r"[^\w-]", " ", cli("generate", "--help-all").out).split())


def test_a_lone_word_to_avoid_is_told_how_to_be_one(cli):
    cli("generate", "x", "--avoid", "cheap").assert_refused("put a comma after it")


def test_a_prompt_that_begins_with_the_start_token_gets_no_second(pretrained):
    assert helpers.request("<|endoftext|>a", model=pretrained).prompt.token_ids.count(helpers.END) == 1


def test_a_bias_a_least_length_and_no_temperature_from_the_command_line(cli, model_folder, pretrained):
    def tokens(*flags):
        return cli("generate", "x", "--model", model_folder, "--max-tokens", 6, "--json", *flags).records[0][
            "token_ids"
        ]

    assert tokens("--temperature", 0) == tokens("--greedy") == tokens("--min-p", 1) != tokens()
    assert set(pretrained.decode(tokens("--logit-bias", "q=100"))) <= set("qQ ")
    ending = ["--logit-bias", f"#{helpers.END}=100"]
    assert (len(tokens(*ending)), len(tokens(*ending, "--min-length", 4))) == (0, 4)
    cli("generate", "x", "--model", model_folder, "--logit-bias", "word=1").assert_refused("is not one token")


def test_the_pure_function_obeys_its_whole_sampler_under_a_constraint(pretrained):
    constraint, allowed = jaxctrl.make_constraint(pretrained, ban="q"), (jnp.arange(helpers.VOCAB) % 2 == 0)[None]
    sampler = jaxctrl.Sampler(temperature=jnp.array([0.0, 0.0, 1.0, 1.0]), allowed=allowed)
    decode = jax.jit(jaxctrl.decode_constrained, static_argnames="length")
    prompts = jaxctrl.Prompts.pad([[helpers.END]])
    tokens = decode(pretrained.model, jaxctrl.Plain(), prompts, helpers.keys(4), constraint, length=8, sampler=sampler)[
        0
    ]
    assert not (tokens % 2).any()
    assert ((tokens[0] == tokens[1]).all(), (tokens[2] == tokens[3]).all()) == (True, False)


def test_a_file_does_not_resume_under_a_merged_adapter(pretrained, tmp_path):
    weights, options = helpers.random_state_dict(), {"model": helpers.save_model(tmp_path / "model"), "length": 2}
    jaxctrl.generate_to_file("x", tmp_path / "out", **options)
    weights["h.1.mlp.c_fc.weight"][3, 5] += 1e-3
    helpers.save_model(tmp_path / "model", weights)
    with pytest.raises(jaxctrl.JaxctrlError, match="other contents of the model"):
        jaxctrl.generate_to_file("x", tmp_path / "out", **options)


def test_prompts_come_from_standard_input(cli, model_folder, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"one\ntwo\n")))
    records = cli("generate", "--prompts", "-", "--model", model_folder, "--length", 6, "--json").records
    assert [record["prompt"] for record in records] == ["one", "two"]


def test_the_help_is_one_screen_with_examples(cli):
    short, whole = (cli("generate", flag).out for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 50
    assert ("jaxctrl generate " in short, "--kl-scale" in short, "--kl-scale" in whole) == (True, False, True)
