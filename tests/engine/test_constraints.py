import json

import jax
import jax.numpy as jnp
import pytest

import jaxctrl
from tests import helpers
from tests.constraints.checker import faults

RULES = {"require": ["ab", "c d|e"], "ban": ["a", "zz"]}


@pytest.mark.parametrize("method", ["pplm", "vector", "weighted"])
@pytest.mark.quick_cases("weighted")
def test_every_method_keeps_the_guarantees(pretrained, head_file, method):
    options = {"heads": f"{head_file}:early", "method": method, "length": 8, "particles": 2, "samples": 2}
    for sample in jaxctrl.generate("x", model=pretrained, **options, **RULES):
        assert faults(sample.continuation, **RULES) == []
        assert sample.score < 0
        assert len(sample.losses) == len(sample.log_probs) == len(sample.token_ids)


@pytest.mark.thorough
def test_a_prompt_adds_its_own_rules_and_its_text_does_not_depend_on_its_batch(pretrained, tmp_path):
    prompts = [
        {"prompt": "x", "require": "one, two"},
        {"prompt": "y ", "require": ["three"], "ban": "b"},
        {"prompt": "z"},
    ]
    options = {"model": pretrained, "length": 12, "ban": "c"}
    together, apart = (jaxctrl.generate(prompts, batch_size=size, **options) for size in (3, 1))
    assert [sample.text for sample in together] == [sample.text for sample in apart]
    for sample, rules in zip(together, [(["one", "two"], "c"), (["three"], "bc"), ([], "c")], strict=True):
        assert faults(sample.continuation, *rules) == []
    assert together[0].record()["settings"]["particles"] == 8

    path = tmp_path / "out"
    jaxctrl.generate_to_file(prompts, path, batch_size=1, **options)
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    jaxctrl.generate_to_file(prompts, path, batch_size=1, **options)
    assert path.read_text() == whole


def test_a_file_is_foreign_once_its_list_of_bans_changes(pretrained, tmp_path):
    options = {"model": pretrained, "ban": tmp_path / "list", "length": 12, "samples": 4}
    (tmp_path / "list").write_text("Word\nb\nc")
    jaxctrl.generate_to_file("x", tmp_path / "out", **options)
    (tmp_path / "list").write_text("b\nd")
    with pytest.raises(jaxctrl.JaxctrlError, match="word list"):
        jaxctrl.generate_to_file("x", tmp_path / "out", **options)


def test_a_stop_only_cuts_the_text_that_would_have_come(pretrained):
    options = {"model": pretrained, "method": "plain", "length": 12, "samples": 4, "log_probs": True}
    free = jaxctrl.generate("x", **options)
    stop = next(character for character in free[0].continuation[3:] if character.isascii())
    pieces = list(jaxctrl.stream("x", stop=[stop, "never"], **options))
    for whole, cut in zip(free, [piece.sample for piece in pieces if piece.sample], strict=True):
        assert cut.continuation == whole.continuation.partition(stop)[0] == "".join(cut.tokens)
        assert cut.continuation == "".join(piece.text for piece in pieces if piece.sample_index == cut.sample_index)
        assert cut.finish_reason == ("stop" if stop in whole.continuation else whole.finish_reason)


@pytest.mark.parametrize("particles", [1, 8])
def test_a_stream_takes_nothing_back(pretrained, particles):
    rules = {"require": ["ab"], "whole_sentences": True}
    pieces = list(jaxctrl.stream("x", model=pretrained, length=12, samples=3, particles=particles, **rules))
    for sample in (piece.sample for piece in pieces if piece.sample):
        assert sample.continuation == "".join(
            piece.text for piece in pieces if piece.sample_index == sample.sample_index
        )
        assert faults(sample.continuation, **rules) == []


@pytest.mark.thorough
def test_a_control_keeps_the_rules(pretrained, topic, tmp_path):
    (tmp_path / "list").write_text("zz\na")
    options = {"model": pretrained, "length": 8}
    tuned = {"topics": topic, "method": "weighted", "particles": 1, "strengths": [0.1], "min_dist": 0.0}
    jaxctrl.tune("x", tmp_path / "c.json", require="ab", ban=tmp_path / "list", max_perplexity=99.0, **tuned, **options)
    (tmp_path / "list").unlink()
    for sample in jaxctrl.generate("x", control=tmp_path / "c.json", samples=2, **options):
        assert faults(sample.continuation, ["ab"], ["zz", "a"]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "x", "--require", "low cost", "--ban", "Cost"], "holds a banned entry"),
        (["generate", "x", "--require", "a.b", "--stop", "."], "holds a stop text"),
        (["generate", "x", "--require", "abc, de", "--length", "4"], "takes 5 new tokens"),
        (["generate", "x", "--require", "a|bcd", "--length", "1"], "alternative 'bcd' takes 3 new tokens"),
        (["generate", "x", "--whole-sentences", "--stop", ".", "--stop", "!", "--stop", "?"], "No text can"),
        (["generate", "x", "--require", "a|"], "empty choice"),
        (["generate", "x", "--require", ",".join(map(str, range(33)))], "At most 32"),
        (["generate", "x", "--ban", "missing.txt"], "no file"),
        (["generate", "x", "--stop", ""], "each stop"),
        (["generate", "x", "--particles", "0"], "particles"),
        (["fill"], "Give either"),
        (["fill", "no blank"], "has no blank"),
        (["fill", "a ____ b"], "exactly three"),
        (["fill", "a ___{3,2}"], "fewest and the most"),
        (["fill", "a ___{b|}"], "empty choice"),
        (["fill", "a ___{/b*/}"], "stay empty"),
        (["fill", "a ___{/(/}"], "not valid"),
        (["generate", "x", "--in-order"], "required words"),
        (["generate", "x", "--require", "a", "--in-order", "--regex", "a"], "decides the order"),
        (["fill", "a ___ b", "--require", "c d"], "no room"),
        (["fill", "___" + " a" * 99], "context"),
    ],
)
def test_what_cannot_be_met_is_refused(cli, model_folder, arguments, message):
    cli(*arguments, "--model", model_folder).assert_refused(message)


def test_the_fill_command(cli, model_folder, tmp_path):
    path = helpers.save_json_lines(
        tmp_path / "t.jsonl", [{"template": "a ___ b\x1b", "id": 7, "text": "x", "require": "c"}]
    )
    arguments = ("fill", "--model", model_folder, "--particles", 4)
    (record,) = cli(*arguments, "--templates", path, "--json").records
    assert (record["text"].lower(), record["id"], record["input_text"]) == ("a c b\x1b", 7, "x")
    assert cli(*arguments, "a ___ b\x1b", "--require", "c").out == f"a {record['fills'][0]} b\\x1b\n"
    assert json.dumps(record["fills"]).lower() == '["c"]'


def test_a_topic_steers_the_fills(pretrained):
    def hits(**steering):
        fills = jaxctrl.fill("a ___ b", model=pretrained, samples=8, particles=4, **steering)
        return sum(filled.fills[0][0] in "qr" for filled in fills)

    assert (
        hits(words="q, r", method="weighted", strength=4.0)
        >= 6
        > 2
        >= hits(words="q, r", method="weighted", strength=0.0)
    )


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
