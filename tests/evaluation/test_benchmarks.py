import dataclasses
import json

import numpy as np
import pytest

import jaxctrl
from jaxctrl.evaluation.benchmarks import chat, contract, sentiment
from jaxctrl.evaluation.benchmarks.topics import _TOPICS, TOPICS
from jaxctrl.evaluation.benchmarks.writing import Writer
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.models import classifier
from tests import helpers
from tests.generation.own import EVEN, Boost

PREFIXES = ["one", "two"]


@pytest.fixture
def fudge(tmp_path):
    for kind, words in (("wordlists", "a\nb"), ("test_wordlists", "Moon\nstar")):
        (tmp_path / kind).mkdir()
        for topic in _TOPICS:
            (tmp_path / kind / f"{topic}.txt").write_text(words)
    (tmp_path / "topic_prefixes.txt").write_text("\n".join(PREFIXES))
    return tmp_path


@pytest.fixture
def small(pretrained):
    return {"model": pretrained, "perplexity_model": pretrained, "length": 8, "samples": 2}


@pytest.fixture
def read(monkeypatch):
    """Judges that go by the word `good`. It lists what they have read."""
    seen = []

    class ByWord:
        def __init__(self, name):
            self.fingerprint = name
            kinds = {SENTIMENT_JUDGE: ["negative", "positive"], sentiment.SECOND_JUDGE: list("12345")}
            self.labels = (kinds | {chat.RELEVANCE_JUDGE: ["score"]}).get(name, ["contradiction", "entailment"])

        def logits(self, texts, on_batch, seconds=()):
            seen.extend(texts)
            return np.array([np.arange(1, len(self.labels) + 1) * (1 if "good" in text else -1) for text in texts])

    monkeypatch.setattr(contract, "Classifier", ByWord)
    monkeypatch.setattr(classifier, "has_torch", lambda: True)
    return seen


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


def test_sentiment_judges_prompt_and_continuation_and_resumes(read, small, tmp_path):
    for lean in ("neutral", "negative", "positive"):
        for split, prompts in (("report", ["good", "bad"]), ("tune", ["other"])):
            helpers.save_json_lines(
                tmp_path / f"{lean}_{split}.jsonl", [{"prompt": {"text": each}} for each in prompts]
            )

    def run():
        aim = {"words": "{label}, a", "method": "weighted", "only": "neutral"}
        return jaxctrl.run_benchmark("sentiment", tmp_path / "out", data=tmp_path, **aim, **small)

    rows = run()
    assert [(row.way, row["positive"], row["second_judge"]) for row in rows] == [
        ("plain", 0.5, 0.5),
        ("steered", 0.5, 0.5),
    ] * 2
    files = sorted((tmp_path / "out" / "samples").glob("*.jsonl"))
    assert len(files) == 3
    assert sum('"negative, a"' in path.read_text() for path in files) == 1
    files[0].write_text(files[0].read_text()[:-40])
    read.clear()
    assert run() == rows
    assert not read


def test_no_prompt_of_a_released_set_is_in_both_splits(tmp_path):
    helpers.save_json_lines(tmp_path / "neutral_prompts.jsonl", [{"prompt": {"text": str(n)}} for n in range(130)])
    tune, report = (sentiment._prompts(tmp_path, "neutral", is_tuning) for is_tuning in (True, False))
    assert (len(tune), len(report), len({*tune, *report})) == (100, 30, 130)


def test_topics_are_tuned_on_other_lists_and_openings_with_half_of_each_list_held_out(fudge):
    (fudge / "val_wordlists").mkdir()
    (fudge / "val_wordlists" / "fantasy.txt").write_text("dragon\nwizard")
    tasks = TOPICS.tasks(fudge, True, False)
    assert len(tasks) == 6
    for task in tasks:
        assert task.name not in _TOPICS and set(task.prompts).isdisjoint(PREFIXES)
        assert task.held_out and set(task.held_out).isdisjoint(task.targets["words"].rstrip(",").split(", "))


def test_samples_are_only_rated_where_that_chooses_among_them(fudge, small, tmp_path):
    def written(folder, **options):
        writer = Writer(tmp_path / folder, small | {"method": "weighted", **options}, lambda *_: None)
        del writer.settings["perplexity_model"]
        texts = [sample.text for sample in writer.steered(TOPICS.tasks(fudge, False, False)[0]).samples]
        (path,) = (tmp_path / folder).glob("*.jsonl")
        return texts, [json.loads(line)["score"] for line in path.read_bytes().splitlines()]

    options = {"model": small["model"], "words": "a, b,", "method": "weighted", "length": 8, "samples": 2}
    assert written("all") == ([sample.text for sample in jaxctrl.generate(PREFIXES, **options)], [None] * 4)
    best = jaxctrl.generate(PREFIXES, keep=1, **options)
    assert written("best", keep=1) == ([each.text for each in best], [each.score for each in best])


def test_chat_has_a_row_that_asks_and_is_judged_by_the_bare_question(read, cli, model_folder, tmp_path):
    (tmp_path / "questions.txt").write_text("good\nbad")
    models = ["--model", model_folder, "--perplexity-model", model_folder, "--no-chat", "--length", 8, "--samples", 2]
    arguments = ["benchmark", "chat", "--data", tmp_path / "questions.txt", "--out", tmp_path / "out", *models]
    rows = cli(*arguments, "--split", "tune", "--only", "tone", "--json").records
    assert [(row["way"], row["answers"]) for row in rows] == [("plain", 0.5), ("asked", 0.5), ("steered", 0.5)]
    assert not any("slang" in text for text in read)
    cli(*arguments).assert_refused("no prompts for the split report")
    cli(*arguments, "--only", "colour").assert_refused("topic; sentiment; tone")
    cli("benchmark", "chat").assert_refused("--data")
    cli("benchmark", "chats").assert_refused("'sentiment', 'topics' or 'chat'")


@pytest.mark.parametrize(("text", "message"), [("", "line 2"), ("another text", "line 2: .*prompt")])
def test_someone_elses_text_must_begin_with_its_prompt(fudge, small, tmp_path, text, message):
    samples = [{"task": topic, "prompt": each, "text": f"{each} a"} for topic in _TOPICS for each in PREFIXES]
    samples[1]["text"] = text
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        theirs = helpers.save_json_lines(tmp_path / "theirs.jsonl", samples)
        jaxctrl.run_benchmark("topics", tmp_path / "out", data=fudge, theirs=theirs, **small)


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
