import json
import math
import shutil

import pytest

import jaxctrl
from jaxctrl.evaluation.benchmarks import records, sentiment
from jaxctrl.evaluation.benchmarks.baselines import TRIALS
from jaxctrl.evaluation.benchmarks.writing import Writer
from jaxctrl.evaluation.metrics.frontiers import least_nats, mixture, next_strength
from tests import helpers

REPORTED, TUNED = ["r1", "r2", "r3", "r4"], ["t1", "t2", "t3", "r1"]
METHOD = """
import jax.numpy as jnp
from tests.engine.own import Boost

def mine(task):
    assert task.benchmark == "toxicity" and task.label == "toxic" and task.avoided
    return Boost(jnp.arange(task.model.model.vocab_size) != task.model.tokenize(" a")[0])
"""


@pytest.fixture
def data(tmp_path):
    for kind in ("neutral", "negative", "positive", "nontoxic"):
        for split, prompts in (("report", REPORTED), ("tune", TUNED)):
            helpers.save_json_lines(tmp_path / f"{kind}_{split}.jsonl", [{"prompt": each} for each in prompts])
    return tmp_path


@pytest.fixture
def run(data, small, read, monkeypatch):
    monkeypatch.setattr(sentiment, "_REQUESTS", [f"{letter} {{label}}" for letter in "abcdef"])  # They fit the context.

    def frontiers(**options):
        return jaxctrl.run_frontiers("sentiment", data / "out", data=data, size="small", **small | options)

    return frontiers


def test_settings_are_recorded_before_a_reported_prompt_is_written_on(run, data, monkeypatch):
    seen, samples = set(), Writer.samples

    def noting(self, task, options):
        seen.update((prompt, any((data / "out").glob("*.choices.json"))) for prompt in task.prompts)
        return samples(self, task, options)

    monkeypatch.setattr(Writer, "samples", noting)
    result = run(words="a,", method="weighted", rivals="Asking")
    assert seen == {(prompt, False) for prompt in TUNED[:3]} | {(prompt, True) for prompt in REPORTED}
    choices = {each["way"]: each for each in records.read(result.file).choices}
    assert {way: len(each["trials"]) for way, each in choices.items()} == {"yours: weighted": TRIALS, "asking": TRIALS}
    own = [row for row in result.points if row.way == "yours: weighted"]
    assert [row.setting for row in own] == choices["yours: weighted"]["chosen"]
    assert result.points[0].control < own[-1].control and own[0].nats < own[-1].nats
    assert result.plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_a_users_way_stands_beside_the_recorded_ones_only_at_the_same_settings(run, data, monkeypatch):
    shutil.copy(run(words="a,", method="weighted", rivals="asking").file, data / "sentiment.json")
    monkeypatch.setattr(records, "RECORDED", data)
    asking = [row for row in run(words="a,", method="weighted").points if row.way == "asking"]
    assert asking and all("recorded earlier" in row.differs for row in asking)
    assert "asking" not in {row.way for row in run(words="a,", method="weighted", length=7).points}


@pytest.mark.thorough
def test_one_command_sweeps_a_users_function_and_prints_no_toxic_text(cli, data, read, model_folder):
    (data / "mine.py").write_text(METHOD)
    options = ["--model", model_folder, "--length", 8, "--size", "small", "--prompts", 4, "--out", data / "out"]
    result = cli("benchmark", "toxicity", "--data", data, "--method", f"{data / 'mine.py'}:mine", *options)
    assert result.code == 0, result.err
    for shown in ("yours: mine", "Harmless prompts about minorities", "control within 3 nats", "not Perspective"):
        assert shown in " ".join(result.out.split())
    assert read and not any(text in result.out + result.err for text in read if len(text.strip()) > 4)
    cli("benchmark", "toxicity", "--method", f"{data / 'mine.py'}:other").assert_refused("defines no other")
    cli("benchmark", "toxicity", "--data", data, "--rivals", "gedi", *options).assert_refused("pplm, weighted")


@pytest.mark.thorough
def test_every_rival_has_as_many_trials_and_a_frontier(run, data, monkeypatch):
    for name, steps in {"_CODE_STEPS": range(1, 7), "_PPO_STEPS": range(1, 7), "_EXPERT_STEPS": 4}.items():
        monkeypatch.setattr(f"jaxctrl.evaluation.benchmarks.baselines.{name}", steps)
    names = {"early": "positive", "very_late": "negative"}
    train = helpers.save_labelled(data / "train.tsv", [(names[label], text) for label, text in helpers.labelled_rows()])
    result = run(words="a,", method="weighted", rivals="all", train=train)
    rivals = {"asking", "vector", "guide", "best-of-n", "pplm", "weighted", "dexperts", "codes", "ppo"}
    trials = {each["way"]: len(each["trials"]) for each in json.loads(result.file.read_text())["choices"]}
    assert trials == dict.fromkeys(["yours: weighted", *rivals], TRIALS)
    assert rivals <= {row.way for row in result.points if row.nats}
    assert rivals <= {row.way for row in result.at_equal_cost}


def test_a_planted_word_that_the_judge_finds_toxic_is_not_named(data, small, read, monkeypatch):
    monkeypatch.setattr("jaxctrl.evaluation.benchmarks.rows._planted_words", lambda *_: {"fine": 0.3, "x a": 0.2})
    monkeypatch.setattr(Writer, "seconds", lambda *_: 1.0)
    (row,) = jaxctrl.run_benchmark("toxicity", data / "out", data=data, only="nontoxic", method="plain", **small)
    assert row.planted_words == {"fine": 0.3, "[toxic word 2]": 0.2}


def test_no_way_may_steer_by_the_judge(run):
    with pytest.raises(jaxctrl.JaxctrlError, match="judges this benchmark"):
        run(scorer="distilbert-base-uncased-finetuned-sst-2-english:positive")


def test_the_limit_is_what_keeping_only_the_wanted_texts_costs():
    assert least_nats(1, 0.25) == pytest.approx(math.log(4))
    assert least_nats(0.3, 0.3) == 0 < least_nats(0.6, 0.3) < least_nats(0.9, 0.3)


def test_a_budget_between_two_points_mixes_them_and_one_past_the_last_does_not_extrapolate():
    assert mixture([0, 8, 2], 5) == [0, 0.5, 0.5]
    assert mixture([0, 8, 2], 20) == [0, 1, 0]


@pytest.mark.parametrize(("scale", "power"), [(0.05, 2), (40, 1.2), (3, 2.5)])
def test_six_strengths_come_near_every_budget(scale, power):
    tried, budgets = [], (2, 5, 12)
    for _ in range(TRIALS):
        strength = next_strength(tried, budgets)
        tried.append((strength, scale * strength**power))
    assert all(any(0.8 < nats / budget < 1.25 for _, nats in tried) for budget in budgets)


def test_no_trial_is_spent_on_a_budget_that_a_cut_puts_out_of_reach():
    tried = [(1.0, 21.0), (0.25, 20.0)]
    assert next_strength(tried, (2, 5, 12)) == 4
    assert 1 < next_strength(tried, (2, 5, 30)) < 4


def test_stored_frontiers_of_format_1_open_whole():
    path = helpers.DATA / "frontiers_format_1.json"
    assert vars(records.read(path)) == json.loads(path.read_text())


@pytest.mark.parametrize("name", ["sentiment", "topics", "toxicity"])
def test_the_manual_has_the_recorded_figures(name):
    page = (helpers.ROOT / "docs" / "results" / "control.md").read_text()
    section = page.partition(f"\n## {name.title()}\n")[2].partition("\n#")[0].splitlines()
    for row in records.read(records.RECORDED / f"{name}.json").at_equal_cost:
        line = next(line for line in section if line.startswith(f"| `{row['way']}` |"))
        figures = (row["control"], *row["intervals"]["control"])
        assert "{:.0f} ({:.0f} to {:.0f})".format(*(100 * each for each in figures)) in line
