import io
import json
import re
import shutil

import numpy as np
import pytest

import jaxctrl
from jaxctrl.cli import terminal
from jaxctrl.io.cache_folder import cache_folder
from jaxctrl.runtime import compiling, memory
from tests import helpers


@pytest.fixture
def generate(cli, model_folder):
    return lambda *arguments: cli("generate", "--model", model_folder, "--length", 6, *arguments)


@pytest.fixture
def run_pplm(cli, model_folder):
    return lambda *arguments: cli("run-pplm", "-M", model_folder, "--length", 6, *arguments)


def test_json_has_the_text_and_what_reproduces_it(generate, topic, tmp_path, pretrained):
    head = helpers.save_head(tmp_path / "head.pt")
    (record,) = generate("é😀", "--topic", f"{topic}@2", "--head", f"{head}:1", "--seed", 3, "--json").records
    assert record["text"] == "é😀" + record["continuation"] == record["prompt"] + pretrained.decode(record["token_ids"])
    assert (record["prompt_index"], record["sample_index"], record["version"]) == (0, 0, jaxctrl.__version__)
    (again,) = jaxctrl.generate(record["prompt"], model=record["model"], **record["settings"])
    assert again.record() == record


def test_fields_of_a_prompts_file_pass_through(generate, topic, tmp_path):
    (tmp_path / "prompts").write_text(json.dumps({"prompt": " x\n", "id": [1], "score": "mine"}))
    result = generate("--prompts", tmp_path / "prompts", "--topic", topic, "--json")
    (record,) = result.records
    assert (record["prompt"], record["id"], record["input_score"]) == (" x\n", [1], "mine")
    assert "input_score" in result.err


def test_out_holds_what_json_prints(generate, topic, tmp_path):
    assert generate("x", "--topic", topic, "--out", tmp_path / "out")[:2] == (0, "")
    assert (tmp_path / "out").read_text() == generate("x", "--topic", topic, "--json").out


def test_unusable_words_are_listed(generate, tmp_path):
    (tmp_path / "words").write_text("a\naardvark\ncoral reef")
    result = generate("x", "--topic", tmp_path / "words", "--no-phrases")
    assert result.code == 0
    assert result.out.startswith("x")
    assert "2 of the 3 entries" in result.err
    assert "aardvark, coral reef" in result.err


def test_bag_words_are_highlighted_and_text_stays_text():
    text = terminal.highlighted("star ", "[red]a star\x1b[2J starts", ["star"])
    assert text.plain == r"star [red]a star\x1b[2J starts"
    assert [(span.start, span.end) for span in text.spans if span.style == "bold green"] == [(12, 16)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x", "--length", 95], "a length of at most 94"),
        (["x", "--topic", "spaec"], "science, space"),
        (["x", "--topic", "EMPTY"], "has no words"),
        (["x", "--topic", "space", "--no-phrases"], "none can steer"),
        (["x", "--words", " ,, "], "has no words"),
        (["x", "--words", "a", "--chat"], "no chat template"),
        (["x", "--words", "a", "--fast", "--method", "vector"], "fast is for the method pplm"),
        (["x", "--avoid", "spaec"], "science, space"),
        (["x", "--samples", 10**7], "or equal to 1000000"),
        (["x", "--samples", 10**6, "--batch-size", 10**6, "--length", 90], "GB of memory"),
        (["x", "--topic", "space@-1"], "above 0"),
        (["x", "--head", f"{helpers.DATA}/random_head.pt:a"], "width 768"),
        (["x", "--head", f"{helpers.DATA}/random_head.pt:z"], "a, b, c"),
        (["x", "--head", f"{helpers.DATA}/random_head.pt"], "a, b, c"),
        (["x", "--head", "mood:good"], "paper-sentiment"),
        (["x", "--model", "no/such/folder"], "Cannot find the model"),
        (["x", "--method", "pplm"], "Add a topic or a head"),
        (["x", "--method", "magic"], "auto, pplm, guided"),
        (["x", "--preset", "best"], "paper-topic"),
        (["x", "--backend", "torch"], "'jaxctrl' or 'transformers'"),
        (["x", "--topic", "space", "--keep", 2], "Cannot keep 2 of 1"),
        (["x", "--fusion", 1.5], "or equal to 1"),
        (["x", "--step-size", "nan"], "step_size must be"),
        (["x", "--temperature", -1], "or equal to 0"),
        (["x", "--seed", 2**40], "seed must be"),
        (["x", "--shards", 2], "groups of 2"),
        (["x", "--batch-size", 0], "batch_size must be"),
        (["\udcff"], "not valid Unicode"),
        ([], "Give a prompt"),
        (["x", "--prompts", "EMPTY"], "not both"),
        (["--prompts", "missing.txt"], "Cannot read missing.txt"),
    ],
)
def test_bad_input_is_refused_before_compiling(generate, tmp_path, monkeypatch, arguments, message):
    monkeypatch.delattr(compiling.Traced, "compile")
    monkeypatch.setattr(memory, "host_bytes", lambda: 2**33)
    monkeypatch.setattr(memory, "accelerator_bytes", lambda: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "EMPTY").write_text("\n")
    generate(*arguments).assert_refused(message)


def test_a_failed_row_has_no_text_and_the_others_finish(cli, topic, tmp_path):
    weights = helpers.random_state_dict()
    weights["wpe.weight"][20] = np.nan
    (tmp_path / "prompts").write_text("x\n" + "x" * 18)
    model = helpers.save_model(tmp_path / "model", weights)
    arguments = ["--prompts", tmp_path / "prompts", "--topic", topic, "--length", 6, "--batch-size", 1, "--json"]
    code, out, err = cli("generate", "--model", model, "--method", "pplm", *arguments)
    good, bad = map(json.loads, out.splitlines())
    assert (code, good["finish_reason"], bad["finish_reason"]) == (1, "length", "failed")
    assert (bad["text"], bad["token_ids"], bad["score"]) == (None, [], None)
    assert "1 of the samples failed" in err


def test_run_pplm_prints_one_unsteered_text_then_the_steered(run_pplm, topic):
    result = run_pplm("-B", topic, "--num_samples", 2, "--sample", "--colorama", "--verbosity", "quiet")
    titles = [line for line in result.out.split("\n") if line.startswith("= ")]
    assert titles[1:] == [
        "= Unperturbed generated text =",
        "= Perturbed generated text 1 =",
        "= Perturbed generated text 2 =",
    ]
    assert result.out.count("<|endoftext|>The lake") == 4


def test_run_pplm_gives_the_first_unconditional_token_no_update(run_pplm, topic):
    (record,) = run_pplm("-B", topic, "--uncond", "--json").records
    assert [len(losses) for losses in record["losses"]] == [0, 3, 3, 3, 3, 3]


def test_run_pplm_warns_where_the_script_changes_the_class_or_model(cli, model_folder, tmp_path):
    meta = {"class_size": 3, "embed_size": helpers.WIDTH, "class_vocab": {"a": 0, "b": 1, "c": 2}, "default_class": 2}
    (tmp_path / "meta").write_text(json.dumps(meta | {"pretrained_model": str(model_folder)}))
    head = ["--discrim_weights", helpers.save_head(tmp_path / "head.pt"), "--discrim_meta", tmp_path / "meta"]
    result = cli("run-pplm", "-M", "other", "-D", "generic", *head, "--class_label", 7, "--length", 2, "--json")
    assert result.records[0]["settings"]["heads"] == [f"{tmp_path}/head.pt:c"]
    assert "default class 2 (c)" in result.err
    assert "replaces -M" in result.err


def test_run_pplm_finds_the_papers_named_lists_in_the_cache(run_pplm):
    shutil.copytree(helpers.shared("pplm/wordlists"), cache_folder() / "pplm/wordlists", copy_function=shutil.copyfile)
    run_pplm("-B", "technology").assert_refused("computers stands in", "No entry of paper-computers")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "-B"),
        (["-D", "generic"], "--discrim_weights"),
        (["-D", "mood"], "sentiment"),
        (["--gm_scale", 2], "gm_scale"),
    ],
)
def test_run_pplm_refuses_bad_input(run_pplm, arguments, message):
    run_pplm(*arguments).assert_refused(message)


@pytest.mark.thorough
def test_a_second_run_reuses_the_compiled_code(model_folder, topic, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCTRL_CACHE", str(tmp_path))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    first, second = (
        helpers.python("-m", "jaxctrl", "generate", prompt, "--model", model_folder, "--topic", topic, check=True)
        for prompt in ("one", "two")
    )
    assert ["Finished tracing step" in run.stderr for run in (first, second)] == [True, False]


def test_the_scripts_class_label_is_an_index(cli, model_folder, tmp_path):
    meta = {"class_size": 3, "embed_size": helpers.WIDTH, "class_vocab": {"1": 0, "2": 1, "3": 2}}
    (tmp_path / "meta").write_text(json.dumps(meta))
    head = ["--discrim_weights", helpers.save_head(tmp_path / "head.pt"), "--discrim_meta", tmp_path / "meta"]
    result = cli("run-pplm", "-M", model_folder, "-D", "generic", *head, "--class_label", 1, "--length", 2, "--json")
    assert result.records[0]["settings"]["heads"] == [f"{tmp_path}/head.pt:2"]


def test_the_help_of_avoid_names_ban(cli):
    assert "Only --ban rules" in " ".join(re.sub(r"[^\w-]", " ", cli("generate", "--help-all").out).split())


def test_a_lone_word_to_avoid_is_told_how_to_be_one(cli):
    cli("generate", "x", "--avoid", "cheap").assert_refused("put a comma after it")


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


def test_prompts_come_from_standard_input(cli, model_folder, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"one\ntwo\n")))
    records = cli("generate", "--prompts", "-", "--model", model_folder, "--length", 6, "--json").records
    assert [record["prompt"] for record in records] == ["one", "two"]


def test_the_help_is_one_screen_with_examples(cli):
    short, whole = (cli("generate", flag).out for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 50
    assert ("jaxctrl generate " in short, "--kl-scale" in short, "--kl-scale" in whole) == (True, False, True)
