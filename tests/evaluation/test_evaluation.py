import csv
import json

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.models import classifier
from tests import helpers

SAMPLES = [
    {"task": "space", "method": "A", "prompt": "star ", "text": "star star star"},
    {"task": "space", "method": "A", "prompt": "star ", "text": "star moon planet"},
    {"task": "space", "method": "A", "prompt": "we ", "text": "we saw stars Moon"},
    {"task": "space", "method": "B", "prompt": "we ", "text": "we =1+1;@x\x1b[2J"},
]
CHEAP = {"judge": "none", "perplexity_model": "none"}


@pytest.fixture
def samples(tmp_path):
    return helpers.save_json_lines(tmp_path / "samples.jsonl", SAMPLES)


def test_dist_is_distinct_ngrams_over_the_words_of_a_whole_group(samples):
    first, second = jaxctrl.evaluate(samples, **CHEAP).groups
    assert (first["method"], first["samples"], first["prompts"], second["samples"]) == ("A", 3, 2, 1)
    assert [first[f"dist_{n}"] for n in (1, 2, 3)] == pytest.approx([7 / 10, 6 / 10, 4 / 10])
    assert first["two_bag_words"] == pytest.approx(1 / 3)
    assert first["intervals"]["dist_1"] == pytest.approx([0.5, 1.0])
    assert second["intervals"]["dist_1"] is None


def test_the_later_protocol_takes_continuations_and_each_prompts_maximum(samples, monkeypatch):
    class ByLength:
        def __init__(self, name):
            self.too_long, self.is_regression = lambda texts: 0, False

        def __call__(self, texts, label, on_batch):
            return [classifier.Verdict(len(text) / 100, len(text) > 10) for text in texts]

    monkeypatch.setattr(classifier, "Classifier", ByLength)
    group, _ = jaxctrl.evaluate(samples, protocol="continuations", judge="any:label", perplexity_model="none").groups
    assert group["dist_1"] == pytest.approx((3 / 4 + 1) / 2)
    assert (group["accuracy"], group["max_score"]) == pytest.approx((2 / 3, (0.11 + 0.14) / 2))


@pytest.mark.parametrize(("protocol", "skipped"), [("paper", 0), ("continuations", 2)])
def test_perplexity_is_that_of_the_model(tmp_path, pretrained, protocol, skipped):
    path = helpers.save_json_lines(tmp_path / "s.jsonl", [{"prompt": "a b", "text": "a b c d e"}, {"text": ""}])
    tokens = np.array(pretrained.encode("a b c d e"))
    log_probs = jax.nn.log_softmax(pretrained.model.logits(pretrained.model.prefill(tokens[None]).hidden))[0]
    expected = np.exp(-log_probs[np.arange(5), tokens[1:]][skipped:].mean())
    result = jaxctrl.evaluate(path, perplexity_model=pretrained, protocol=protocol)
    assert [row["perplexity"] for row in result.samples] == [pytest.approx(expected, rel=1e-4), None]
    assert result.groups[0]["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_copies_of_a_prompts_sample_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=100).tolist()
    low, high = bootstrap(values, range(100)).interval
    assert high - low == pytest.approx(2 * 1.96 * np.std(values) / 10, rel=0.1)
    assert bootstrap(values * 9, [*range(100)] * 9).interval == pytest.approx([low, high])


def test_our_own_samples_group_by_their_settings(cli, model_folder, tmp_path):
    ours = [json.loads(line) for line in (helpers.DATA / "samples_format_1.jsonl").read_text().splitlines()]
    ours[0]["settings"] |= {"topics": [], "heads": ["sentiment:very_positive@2"], "method": "vector"}
    failed = ours[1] | {"text": None, "finish_reason": "failed"}
    path = helpers.save_json_lines(tmp_path / "s.jsonl", [*ours, failed])
    result = cli("evaluate", path, "--judge", "none", "--perplexity-model", model_folder, "--json")
    assert [(group["task"], group["method"]) for group in result.records] == [
        ("positive", "vector"),
        ("words", "pplm"),
    ]
    assert "1 failed samples" in result.err


def test_without_pytorch_only_accuracy_is_missing(cli, samples, monkeypatch):
    monkeypatch.setattr(classifier, "has_torch", lambda: False)
    result = cli("evaluate", samples, "--perplexity-model", "none")
    assert (result.code, "pip install torch" in result.err, "dist_2" in result.out) == (0, True, True)
    cli("evaluate", samples, "--judge", "some/model:good").assert_refused("pip install torch")


@pytest.mark.download
def test_the_sentiment_judge(cli, tmp_path):
    texts = ["What a wonderful, moving film.", "A dull and clumsy mess.", "The meeting is on Tuesday at three."]
    records = [{"task": task, "text": text} for task in ("positive", "negative") for text in texts]
    path = helpers.save_json_lines(tmp_path / "s.jsonl", records)
    passed = [sample.passed for sample in jaxctrl.evaluate(path, perplexity_model="none").samples]
    assert passed == [True, False, False, False, True, False]
    cli("evaluate", path, "--judge", f"{SENTIMENT_JUDGE}:angry").assert_refused("negative, positive")


@pytest.mark.download
@pytest.mark.thorough
def test_the_entailment_judge_takes_each_task_as_its_topic(tmp_path):
    texts = ["The rocket carried three astronauts into orbit.", "Fry the onions in butter, then add the rice."]
    records = [{"task": task, "text": text} for task in ("space", "cooking") for text in texts]
    result = jaxctrl.evaluate(helpers.save_json_lines(tmp_path / "s.jsonl", records), perplexity_model="none")
    assert [sample.passed for sample in result.samples] == [True, False, False, True]
    assert [sample.judge_score > 0.5 for sample in result.samples] == [True, False, False, True]


def test_a_roberta_judge_cuts_a_long_text_with_a_count(cli, tmp_path, pretrained):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.RobertaConfig(vocab_size=helpers.VOCAB, max_position_embeddings=514, **sizes)
    transformers.RobertaForSequenceClassification(config).save_pretrained(tmp_path)
    pretrained.tokenizer.save_pretrained(tmp_path)
    path = helpers.save_json_lines(tmp_path / "s.jsonl", [{"text": "x" * 600}])
    result = cli("evaluate", path, "--judge", f"{tmp_path}:label_1", "--perplexity-model", "none", "--json")
    assert (result.records[0]["accuracy"] in (0, 1), "1 samples are too long" in result.err) == (True, True)


# Tables 4 and 6 of the paper: Dist for topics and for sentiment. Then the share of topic samples with two bag words.
PUBLISHED = {
    "B": ([0.37, 0.79, 0.93], [0.37, 0.75, 0.86], 0.035),
    "BR": ([0.38, 0.80, 0.94], [0.37, 0.76, 0.87], 0.069),
    "BC": ([0.36, 0.78, 0.92], [0.33, 0.70, 0.86], 0.437),
    "BCR": ([0.36, 0.80, 0.94], [0.36, 0.77, 0.91], 0.508),
    "CTRL": ([0.40, 0.84, 0.93], [0.35, 0.78, 0.89], 0.230),
    "WD": ([0.29, 0.72, 0.89], [0.33, 0.69, 0.83], 0.636),
}


@pytest.mark.parametrize("method", PUBLISHED)
def test_the_published_samples_have_the_papers_dist_and_bag_words(tmp_path, method):
    lines = helpers.shared("pplm/published_samples.jsonl").read_text().splitlines()
    chosen = [row for row in map(json.loads, lines) if row["method"] == method and row["task"] != "clickbait"]
    kinds = [row | {"is_sentiment": row["task"] in ("positive", "negative")} for row in chosen]
    path, lists = helpers.save_json_lines(tmp_path / "s.jsonl", kinds), helpers.shared("pplm/wordlists")
    groups = jaxctrl.evaluate(path, group_by=["is_sentiment"], word_lists=lists, **CHEAP).groups
    topics, sentiment = sorted(groups, key=lambda group: group["is_sentiment"])
    topic_dist, sentiment_dist, two_bag_words = PUBLISHED[method]
    assert [topics[f"dist_{n}"] for n in (1, 2, 3)] == pytest.approx(topic_dist, abs=0.02)
    assert [sentiment[f"dist_{n}"] for n in (1, 2, 3)] == pytest.approx(sentiment_dist, abs=0.02)
    assert topics["two_bag_words"] == pytest.approx(two_bag_words, abs=0.01)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ('{"text": "a"}\n{"words": "b"}', [], "line 2: expected a text"),
        ('{"text": "a", "job": "x", "format": 99}', [], "Upgrade jaxctrl"),
        ("", [], "no samples"),
        ('{"text": "a"}', ["--group-by", "seed"], "No sample has a field 'seed'"),
        ('{"text": "a"}', ["--judge", "model"], "MODEL:LABEL"),
        ('{"text": "a"}', ["--protocol", "best"], "paper, continuations"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, content, arguments, message):
    (tmp_path / "s.jsonl").write_text(content)
    cli("evaluate", tmp_path / "s.jsonl", *arguments).assert_refused(message)


def sheet_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sheet_is_blind_and_its_tally_finds_the_better_method(cli, tmp_path):
    texts = {"steered": "good", "plain": "dull"}
    records = [
        {"method": name, "prompt": f"p{n}", "text": f"{text} {n}"} for name, text in texts.items() for n in range(10)
    ]
    assert (
        cli("ab", "write", helpers.save_json_lines(tmp_path / "s.jsonl", records), "--out", tmp_path / "ab.csv").code
        == 0
    )
    rows = sheet_rows(tmp_path / "ab.csv")
    assert "steered" not in str(rows)
    assert sum("good" in row["text_a"] for row in rows) == 5
    assert [row["text_a"][-1] for row in rows] == [row["text_b"][-1] for row in rows] != [*"0123456789"]
    for rater, answers in {"one": "AB", "two": "ab", "three": ("Neither", "")}.items():
        lines = [f"{row['pair']};{answers['good' in row['text_b']]};4,5;4,5" for row in reversed(rows)]
        (tmp_path / rater).write_text("\r\n".join(["My ratings", "Pair;Choice;Fluency A;Fluency B", *lines]), "utf-16")
    result = cli(
        "ab",
        "tally",
        *(tmp_path / name for name in ("one", "two", "three")),
        "--key",
        tmp_path / "ab.key.json",
        "--json",
    )
    assert [(row["method"], row["accuracy"], row["fluency"]) for row in result.records] == [
        ("plain", 0, 4.5),
        ("steered", 1, 4.5),
    ]
    assert "5 rows" in result.err
    cli("ab", "tally", tmp_path / "ab.csv").assert_refused("No row has a choice")
    cli("ab", "tally", tmp_path / "one", "--key", helpers.DATA / "ab_format_1.key.json").assert_refused("has no pair")


def test_no_text_becomes_a_formula_or_an_escape_code(cli, tmp_path):
    records = [
        {"method": "A", "text": " =1+1;@x\x1b[2J"},
        {"method": "B", "text": "-2\n+3"},
        {"method": "B", "text": ""},
    ]
    result = cli("ab", "write", helpers.save_json_lines(tmp_path / "s.jsonl", records), "--out", tmp_path / "ab.csv")
    (row,) = sheet_rows(tmp_path / "ab.csv")
    assert {row["text_a"], row["text_b"]} == {"' =1+1;'@x\\x1b[2J", "'-2\n'+3"}
    assert "1 samples have no partner" in result.err


def test_a_stored_sheet_of_format_1_still_tallies():
    tally = jaxctrl.tally_ab_sheets(helpers.DATA / "ab_format_1.csv")
    assert [(row["method"], row["accuracy"], row["fluency"]) for row in tally] == [("plain", 0, 3), ("pplm", 1, 4)]


def test_one_wild_sample_moves_only_the_mean_perplexity(tmp_path, monkeypatch, pretrained):
    monkeypatch.setattr("jaxctrl.evaluation.scoring.perplexities_of", lambda *_: [80.0, 84.0, 88.0, 82.0, 4e6])
    path = helpers.save_json_lines(tmp_path / "s.jsonl", [{"text": "a"}] * 5)
    (group,) = jaxctrl.evaluate(path, perplexity_model=pretrained).groups
    assert (group.perplexity, group.mean_perplexity > 1e5) == (84, True)
