import json
import sys

import pytest

from jaxctrl.evaluation import relevance
from jaxctrl.evaluation.benchmarks import ifeval, ifeval_rules
from jaxctrl.requests.planner import Planner
from tests import helpers

PROMPTS = [
    (["startend:end_checker", "startend:quotation"], [{"end_phrase": "Bye now"}, {}]),
    (["length_constraints:number_words"], [{"relation": "at least", "num_words": 300}]),
    (["language:response_language"], [{"language": "hi"}]),
]


@pytest.fixture
def command(model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(relevance, "_answer_judge", lambda: None)
    records = [
        {"key": key, "prompt": "x", "instruction_id_list": names, "kwargs": fields}
        for key, (names, fields) in enumerate(PROMPTS)
    ]
    data = helpers.save_json_lines(tmp_path / "ifeval.jsonl", records)
    return [
        "benchmark",
        "ifeval",
        "--data",
        data,
        "--out",
        tmp_path,
        "--model",
        model_folder,
        "--no-chat",
        "--length",
        24,
    ]


@pytest.mark.thorough
def test_both_ways_are_scored_by_the_checker_and_what_is_left_out_is_named(cli, command, monkeypatch):
    def follows(prompt, reply):
        return [reply.endswith('Bye now"'), reply.lstrip().startswith('"')][: len(prompt.kwargs)]

    monkeypatch.setattr(ifeval, "_checker", lambda: follows)
    asked, enforced = map(json.loads, cli(*command, "--json").out.splitlines())
    assert (asked["by_prompt"], enforced["by_prompt"], enforced["by_instruction"]) == (0, 0.5, pytest.approx(2 / 3))
    assert (enforced["left_out"], enforced["unenforced"]) == ([1], {"language:response_language": 1})
    assert "read from the benchmark's own fields" in cli(*command).out


@pytest.mark.slow
def test_the_outside_checker_passes_an_enforced_reply(cli, command):
    pytest.importorskip("lm_eval.tasks.ifeval.utils")
    assert json.loads(cli(*command, "--prompts", 1, "--json").out.splitlines()[1])["by_prompt"] == 1


def test_without_the_checker_it_says_what_to_install(cli, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval.tasks.ifeval", None)
    cli(*command).assert_refused("pip install 'lm_eval[ifeval]'")


def test_every_instruction_but_the_language_has_options_that_are_read(pretrained):
    planner = Planner({"model": pretrained})
    for prompt in ifeval._read(helpers.shared("ifeval_tune.jsonl")):
        for instruction, fields in prompt.instructions:
            options = ifeval_rules.options_of(instruction, fields)
            assert bool(options) != instruction.startswith("language:")
            planner.spec(options)
