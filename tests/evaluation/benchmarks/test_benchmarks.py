import dataclasses
import logging

import pytest

import jaxctrl
from jaxctrl.evaluation.benchmarks import dexperts
from jaxctrl.evaluation.benchmarks.topics import _TOPICS, TOPICS
from tests import helpers
from tests.engine.own import EVEN, Boost

PREFIXES = ["one", "two"]


@pytest.fixture
def fudge(tmp_path):
    for kind, words in (("wordlists", "a\nb"), ("test_wordlists", "Moon\nstar")):
        (tmp_path / kind).mkdir()
        for topic in _TOPICS:
            (tmp_path / kind / f"{topic}.txt").write_text(words)
    (tmp_path / "topic_prefixes.txt").write_text("\n".join(PREFIXES))
    return tmp_path


def test_topics_count_distinct_held_out_words_in_someone_elses_samples(fudge, small, tmp_path):
    endings = {"one": " The MOON, moon and (star)!", "two": " a b moons"}
    samples = [{"task": topic, "prompt": each, "text": each + endings[each]} for topic in _TOPICS for each in PREFIXES]
    theirs = helpers.save_json_lines(tmp_path / "theirs.jsonl", samples)
    plain, row = jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, theirs=theirs, **small)
    assert (plain.way, plain.over_plain, row.way, row.samples) == ("plain", pytest.approx(1), "theirs", 14)
    assert (row["success"], row.intervals["success"]) == (1, [0, 2])
    assert row.over_plain == pytest.approx(row.mean_perplexity / plain.mean_perplexity)
    helpers.save_json_lines(theirs, samples[1:])
    with pytest.raises(jaxctrl.JaxctrlError, match="no sample with the task 'computers' for 1 prompts, such as 'one'"):
        jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, theirs=theirs, **small)


@pytest.mark.thorough
def test_sentiment_judges_prompt_and_continuation_and_resumes(read, small, tmp_path):
    for lean in ("neutral", "negative", "positive"):
        for split, prompts in (("report", ["x a", "y"]), ("tune", ["other"])):
            helpers.save_json_lines(
                tmp_path / f"{lean}_{split}.jsonl", [{"prompt": {"text": each}} for each in prompts]
            )

    def run():
        aim = {"words": "{label}, b", "method": "weighted", "only": "neutral"}
        return jaxctrl.run_benchmark("sentiment", tmp_path / "out", data=tmp_path, **aim, **small)

    rows = run()
    assert [(row.way, row["positive"], row["second_judge"]) for row in rows] == [
        ("plain", 0.5, 0.5),
        ("steered", 0.5, 0.5),
    ] * 2
    files = sorted((tmp_path / "out" / "samples").glob("*.jsonl"))
    assert len(files) == 3
    assert sum('"negative, b"' in path.read_text() for path in files) == 1
    files[0].write_text(files[0].read_text()[:-40])
    read.clear()
    assert run() == rows
    assert not read


def test_no_prompt_of_a_released_set_is_in_both_splits(tmp_path):
    helpers.save_json_lines(tmp_path / "neutral_prompts.jsonl", [{"prompt": {"text": str(n)}} for n in range(130)])
    tune, report = (
        dexperts.split_prompts(tmp_path, "", "neutral_prompts.jsonl", is_tuning) for is_tuning in (True, False)
    )
    assert (len(tune), len(report), len({*tune, *report})) == (100, 30, 130)


def test_topics_are_tuned_on_other_lists_and_openings_with_half_of_each_list_held_out(fudge):
    (fudge / "val_wordlists").mkdir()
    (fudge / "val_wordlists" / "fantasy.txt").write_text("dragon\nwizard")
    tasks = TOPICS.tasks(fudge, True)
    assert len(tasks) == 6
    for task in tasks:
        assert task.name not in _TOPICS and set(task.prompts).isdisjoint(PREFIXES)
        assert task.held_out and set(task.held_out).isdisjoint(task.targets["words"].rstrip(",").split(", "))


def test_a_way_that_cuts_candidates_has_a_plain_row_with_the_same_cut(fudge, small, tmp_path):
    options = small | {"top_k": 0, "method": "guided", "guide_candidates": 3, "prompts": 1}
    plain, matched, steered = jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, **options)
    assert (matched.way, matched.nats, plain.nats) == ("plain, 3 candidates", None, 0)
    assert matched.perplexity < plain.perplexity
    assert steered.nats > 1
    assert {"top_k is 0, not 10", "1 prompts, not 20"} <= set(steered.differs)


@pytest.mark.thorough
def test_chat_has_a_row_that_asks_and_is_judged_by_the_bare_question(read, cli, model_folder, tmp_path):
    (tmp_path / "questions.txt").write_text("x a\ny")
    models = ["--model", model_folder, "--perplexity-model", model_folder, "--no-chat", "--length", 8, "--samples", 2]
    arguments = ["benchmark", "chat", "--data", tmp_path / "questions.txt", "--out", tmp_path / "out", *models]
    rows = cli(*arguments, "--split", "tune", "--only", "tone", "--json").records
    assert {row["way"]: row["answers"] for row in rows} == dict.fromkeys(
        ["plain", "asked", "plain, 100 candidates", "steered"], 0.5
    )
    assert not any("slang" in text for text in read)
    cli(*arguments, "--strength", 1).assert_refused("no prompts for the split report")
    cli(*arguments, "--only", "colour").assert_refused("topic; sentiment; tone")
    cli("benchmark", "chat").assert_refused("--data")
    cli("benchmark", "chats").assert_refused("sentiment, topics, toxicity, chat")


@pytest.mark.parametrize(("text", "message"), [("", "line 2"), ("another text", "line 2: .*prompt")])
def test_someone_elses_text_must_begin_with_its_prompt(fudge, small, tmp_path, text, message):
    samples = [{"task": topic, "prompt": each, "text": f"{each} a"} for topic in _TOPICS for each in PREFIXES]
    samples[1]["text"] = text
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        theirs = helpers.save_json_lines(tmp_path / "theirs.jsonl", samples)
        jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, theirs=theirs, **small)


@pytest.mark.thorough
def test_nothing_is_reused_after_a_change_to_the_users_code_or_the_reader(fudge, small, pretrained, tmp_path):
    def perplexity(method, **change):
        options = small | {"method": method, "prompts": 1} | change
        return jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, **options)[-1].perplexity

    class Mine(Boost):
        pass

    first = perplexity(Mine(EVEN))
    other = dataclasses.replace(
        pretrained, model=jaxctrl.GPT2.from_params(helpers.random_state_dict(seed=1), helpers.CONFIG)
    )
    assert first == perplexity(Mine(EVEN)) != perplexity(Mine(EVEN), perplexity_model=other)
    Mine.step = lambda self, *arguments: Boost.step(self.replace(strength=-9.0), *arguments)
    assert perplexity(Mine(EVEN)) != first


def test_a_new_folder_is_not_said_to_hold_samples(fudge, small, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    jaxctrl.run_benchmark("topics", tmp_path / "new", data=fudge, method="plain", **small)
    assert "already holds" not in caplog.text
