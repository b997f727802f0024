import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import jaxctrl
from jaxctrl.engine.dist import mean_dist
from jaxctrl.engine.ranking import best
from jaxctrl.io.lock import exclusive
from jaxctrl.targets import paper
from tests import helpers

PROMPTS = ["one", "", "a longer prompt, of two buckets"]


@pytest.fixture
def options(pretrained, topic):
    return {"model": pretrained, "topics": topic, "length": 8, "samples": 3}


@pytest.mark.thorough
def test_a_sample_does_not_depend_on_the_batches(options):
    whole, split = (jaxctrl.generate(PROMPTS, batch_size=size, **options) for size in (9, 2))
    assert [sample.token_ids for sample in whole] == [sample.token_ids for sample in split]
    assert [(sample.prompt_index, sample.sample_index) for sample in split] == [divmod(row, 3) for row in range(9)]


def test_the_pipeline_is_the_pure_function(options, pretrained):
    samples = jaxctrl.generate("one", seed=4, method="plain", stop_at_end=False, repetition_penalty=1, **options)
    prompts = jaxctrl.Prompts.pad([pretrained.encode("one")])
    decoded = helpers.decode(pretrained.model, jaxctrl.Plain(), prompts, helpers.keys(3, seed=4), length=8)
    assert [sample.token_ids for sample in samples] == decoded.tokens.tolist()


def test_keep_returns_the_best_of_each_prompt(options):
    everything = jaxctrl.generate(PROMPTS, step_size=1, **options)
    kept = jaxctrl.generate(PROMPTS, step_size=1, keep=1, min_dist=0, **options)
    scores = np.reshape([sample.score for sample in everything], (3, 3))
    assert np.ptp(scores, axis=1).any()
    assert [sample.score for sample in kept] == scores.max(axis=1).tolist()


def test_repetitive_samples_rank_last_and_failures_are_not_lost(options):
    sample = jaxctrl.generate("one", **options)[0]
    pairs = [(0.5, 9.0), (0.9, 1.0), (1.0, 0.5), (0.7, 2.0), (0.86, 3.0)]
    samples = [dataclasses.replace(sample, dist=dist, score=score) for dist, score in pairs]
    failure = dataclasses.replace(sample, finish_reason="failed", score=None, dist=None)
    assert [each.score for each in best([failure, *samples], 4, 0.85)] == [3.0, 1.0, 0.5, 2.0, None]


def test_dist_is_the_mean_share_of_distinct_ngrams():
    assert mean_dist("a b a b a") == pytest.approx((2 / 5 + 2 / 4 + 2 / 3) / 3)
    assert mean_dist("") == 1


def test_stops_at_end_of_text_unless_told_not_to(options, tmp_path):
    (tmp_path / "end").write_text("<|endoftext|>")
    options |= {"topics": tmp_path / "end", "step_size": 3, "norm_exponent": 1, "length": 16, "samples": 9}
    pairs = zip(jaxctrl.generate("one", **options), jaxctrl.generate("one", stop_at_end=False, **options), strict=True)
    ended = [(short, full) for short, full in pairs if helpers.END in full.token_ids]
    assert ended
    for short, full in ended:
        assert (short.finish_reason, full.finish_reason) == ("end_of_text", "length")
        assert short.token_ids == full.token_ids[: full.token_ids.index(helpers.END)]


def test_a_text_may_fill_the_context_exactly(options):
    samples = jaxctrl.generate("x" * 87, stop_at_end=False, **options)
    assert [len(sample.token_ids) for sample in samples] == [8] * 3


def test_the_topic_preset_counts_the_prompt_in_its_80_tokens(pretrained, topic):
    samples = jaxctrl.generate(["x", "xxxx"], model=pretrained, topics=topic, preset="paper-topic")
    assert [len(sample.token_ids) for sample in samples] == [78] * 3 + [75] * 3


@pytest.mark.parametrize(
    ("preset", "topics", "row"),
    [
        ("paper-topic", ["paper-space"], (3, 0.01, 1.5, 0.01, 0.9, 10, 0.85, 5)),
        ("paper-topic", ["paper-religion"], (3, 0.01, 1.5, 0.01, 0.8, 10, 0.85, 5)),
        ("paper-sentiment", [], (10, 0.03, 1.0, 0.01, 0.95, 10, 0.9, 0)),
        ("paper-detox", [], (10, 0.02, 1.0, 0.01, 0.9, 1, 0, 0)),
    ],
)
def test_presets_are_the_papers_table(pretrained, head_file, topic, monkeypatch, preset, topics, row):
    monkeypatch.setattr(type(paper.WORD_LISTS["space"]), "fetch", lambda _: Path(topic))
    aim = {"topics": topics} if topics else {"heads": f"{head_file}:early"}
    chosen = helpers.request("x", model=pretrained, preset=preset, **aim).spec.as_options()
    names = ["iterations", "step_size", "norm_exponent", "kl_scale", "fusion", "samples", "min_dist", "window"]
    assert tuple(chosen[name] for name in names) == row
    assert [chosen[name] for name in ("top_k", "window_side", "stop_at_end", "repetition_penalty")] == [
        10,
        "oldest",
        False,
        1,
    ]


def test_a_misspelt_setting_is_refused(options):
    with pytest.raises(jaxctrl.JaxctrlError, match="Did you mean step_size"):
        jaxctrl.generate("one", stepsize=1, **options)


@pytest.mark.parametrize("keep", [None, 2])
@pytest.mark.quick_cases("2")
def test_a_file_cut_anywhere_resumes_to_the_same_bytes(options, tmp_path, keep):
    options |= {"keep": keep, "batch_size": 2}
    path = tmp_path / "out.jsonl"
    tally = jaxctrl.generate_to_file(PROMPTS, path, **options)
    whole = path.read_bytes()
    assert tally == (3 * (keep or 3), 0)
    for cut in [*range(0, len(whole), 331), 5, whole.index(b"\n"), whole.index(b"\n") + 1, len(whole)]:
        path.write_bytes(whole[:cut])
        assert jaxctrl.generate_to_file(PROMPTS, path, **options) == tally
        assert path.read_bytes() == whole
    assert list(tmp_path.iterdir()) == [path]


def test_another_jobs_file_is_refused_and_left_alone(options, tmp_path):
    path, words = tmp_path / "out.jsonl", tmp_path / "words"
    words.write_text("a\nb")
    options |= {"topics": words}
    jaxctrl.generate_to_file(PROMPTS, path, **options)
    torn = path.read_bytes()[:-9]

    def assert_refused(content, prompts=PROMPTS, **change):
        path.write_bytes(content)
        with pytest.raises(jaxctrl.JaxctrlError, match="another --out"):
            jaxctrl.generate_to_file(prompts, path, **options | change)
        assert path.read_bytes() == content

    assert_refused(b"my notes")
    assert_refused(torn, seed=1)
    assert_refused(torn, PROMPTS[::-1])
    retrained = jaxctrl.GPT2.from_params(helpers.random_state_dict(seed=1), helpers.CONFIG)
    assert_refused(torn, model=dataclasses.replace(options["model"], model=retrained))
    with exclusive(tmp_path / ".out.jsonl.lock", path):
        assert_refused(torn)
    words.write_text("a\nc")
    assert_refused(torn)


def test_a_stored_file_of_format_1_still_resumes(model, pretrained, tmp_path, monkeypatch):
    stored = (helpers.DATA / "samples_format_1.jsonl").read_text().splitlines(keepends=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words").write_text("a\nb")
    (tmp_path / "out").write_text(stored[0])
    tiny = jaxctrl.Pretrained(model, pretrained.tokenizer, "tiny")
    jaxctrl.generate_to_file("one", "out", model=tiny, **json.loads(stored[0])["settings"])
    resumed = (tmp_path / "out").read_text().splitlines()
    assert [json.loads(line)["token_ids"] for line in resumed] == [json.loads(line)["token_ids"] for line in stored]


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
