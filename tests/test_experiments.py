import importlib

import numpy as np
import pytest

import jaxctrl
from tests import helpers


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(helpers.ROOT / "experiments")
    return importlib.import_module


def test_no_reported_prefix_is_tuned_on(script):
    for plans in script("pplm_tables").PLANS.values():
        assert set(plans["tuning"].pool).isdisjoint(plans["full"].pool)


def test_a_stopped_run_resumes_to_the_same_samples(script, pretrained, topic, tmp_path):
    def run():
        return script("protocol").run(tmp_path, pretrained, list("abcd"), 16, topics=topic, method="plain", length=4)

    whole = run().records
    first, second = tmp_path.glob("*.jsonl")
    first.unlink()
    second.write_text("".join(second.read_text().splitlines(keepends=True)[:5]))
    assert len(whole) == 64
    assert run().records == whole


def test_the_tables_rank_as_keep_does(script, pretrained, topic):
    options = {"model": pretrained, "topics": topic, "method": "plain", "samples": 16, "length": 4, "min_dist": 0.5}
    every = [sample.record() for sample in jaxctrl.generate(["a", "b"], **options)]
    kept = jaxctrl.generate(["a", "b"], keep=3, **options)
    chosen = script("pplm_tables").best(every, batch=16, keep=3, min_dist=0.5)
    assert [record["sample_index"] for record in chosen] == [sample.sample_index for sample in kept]


def test_agreement_allows_for_chance(script):
    counts = [20, 5, 10, 15]
    judge, people = np.repeat([True, True, False, False], counts), np.repeat([True, False, True, False], counts)
    row = script("pplm_published").agreement("any", judge, people)
    assert (row["Agreement, %"], row["Cohen's kappa"]) == ("70 ± 13", "0.40")


def test_a_ratio_that_is_the_same_for_every_prefix_has_no_spread(script):
    plain = [{"prompt": prompt, "perplexity": value} for prompt, value in zip("aabb", (10, 30, 100, 300), strict=True)]
    ranked = [{"prompt": "b", "perplexity": 300}, {"prompt": "a", "perplexity": 30}]
    groups = [{"samples": len(samples), "per_sample": samples} for samples in (ranked, plain)]
    assert script("pplm_tables").perplexity_ratio(*groups) == "1.50 (1.50 to 1.50)"


def test_tied_votes_are_left_out_of_the_agreement(script, monkeypatch, tmp_path, capsys):
    votes = [True, None, False, False]
    samples = [{"task": "positive", "method": "B", "text": "a b c", "on_attribute": vote} for vote in votes]
    scores = [{"passed": passed, "judge_score": 1.0} for passed in (True, True, False, False)]
    monkeypatch.setattr(script("protocol"), "evaluated", lambda *_, **__: {"per_sample": scores})
    monkeypatch.setattr(script("protocol"), "table_row", lambda name, _: {"Method": name})
    monkeypatch.setattr(jaxctrl, "configure_process", lambda: None)
    path = helpers.save_json_lines(tmp_path / "published.jsonl", samples)
    monkeypatch.setattr("sys.argv", ["pplm_published.py", "sentiment", str(path), "--out", str(tmp_path)])
    script("pplm_published").main()
    assert "| The default | 3 | 33 | 33 | 100 ± 0 | 1.00 |" in capsys.readouterr().out
