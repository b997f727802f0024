import html
import json
import os
import re
import shutil
import subprocess

import pytest

import jaxctrl
from jaxctrl.evaluation.tuning import tune as tuning
from jaxctrl.requests.options import CheckedOptions
from tests import helpers

HOSTILE = "</script><img src=x onerror=alert(1)>"
STRENGTHS = [0.0, 0.5, 2.0, 30.0]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, pretrained, topic):
    out = tmp_path_factory.mktemp("tuned") / "control.json"
    options = {"model": pretrained, "topics": topic, "method": "weighted", "samples": 2, "length": 20, "min_dist": 0.7}
    return jaxctrl.tune([HOSTILE, "y"], out, strengths=STRENGTHS[1:], max_perplexity=3, **options)


def page_data(tuned):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', tuned.page.read_text())[1])


def test_picks_the_best_score_within_the_budget(tuned):
    assert [step["strength"] for step in tuned.curve] == STRENGTHS
    limit = 3 * tuned.curve[0]["perplexity"]
    within = [step for step in tuned.curve if step["perplexity"] <= limit and step["dist"] >= 0.7]
    assert 0 < tuned.strength == max(within, key=lambda step: step.score).strength < STRENGTHS[-1]


def test_a_strength_that_costs_too_many_nats_is_not_chosen(tuned, pretrained, topic, tmp_path):
    options = {"model": pretrained, "topics": topic, "method": "weighted", "samples": 2, "length": 20, "min_dist": 0}
    costs = [step.nats for step in tuned.curve]
    assert costs == sorted(costs) and costs[0] == 0
    budget = {"max_nats": (costs[1] + costs[2]) / 2, "max_perplexity": 99}
    tuning = jaxctrl.tune([HOSTILE, "y"], tmp_path / "c.json", strengths=STRENGTHS[1:], **budget, **options)
    assert [step.within_budget for step in tuning.curve] == [True, True, False, False]


def test_the_control_reproduces_the_samples_on_the_page(tuned, cli, tmp_path):
    steps = page_data(tuned)["trials"][0]["steps"]
    (tmp_path / "prompts").write_text(f"{HOSTILE}\ny")
    arguments = ["--prompts", tmp_path / "prompts", "--control", tuned.control, "--samples", 2, "--length", 20]
    shown = [sample["pieces"] for sample in steps[STRENGTHS.index(tuned.strength)]["samples"]]
    written = [record["continuation"] for record in cli("generate", *arguments, "--json").records]
    assert written == ["".join(text for text, _ in pieces) for pieces in shown]
    assert max(shift for pieces in shown for _, shift in pieces) > 0.5
    assert {shift for sample in steps[0]["samples"] for _, shift in sample["pieces"]} == {0}


@pytest.mark.thorough
def test_in_a_browser_the_slider_changes_the_samples_and_text_stays_text(tuned, tmp_path):
    browser = helpers.chromium()
    slide = "<script>slider.value = 3; slider.dispatchEvent(new Event('input'))</script></body>"
    (tmp_path / "page.html").write_text(tuned.page.read_text().replace("</body>", slide))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"Strength 30 \(past the limit on [^)]*(perplexity|dist)", dom)
    assert (dom.count('<p class="sample">'), dom.count("<circle")) == (8, 16)
    assert "--control" in re.search(r'<pre id="command".*?</pre>', dom)[0]
    assert html.escape(HOSTILE) in dom
    assert "<img" not in dom


@pytest.mark.thorough
def test_a_control_moves_with_its_head(cli, model_folder, head_file, tmp_path):
    shutil.copytree(head_file.parent, tmp_path / "old")
    arguments = ["--head", f"{tmp_path / 'old' / 'head'}:early", "--avoid", "z,", "--method", "weighted", "--length", 4]
    budget = ["--strengths", 1, "--min-dist", 0, "--max-perplexity", 99]
    (report,) = cli("tune", "x", *arguments, *budget, "--out", tmp_path / "old" / "c.json", "--json").records
    assert report["strength"] == 1
    (tmp_path / "old").rename(tmp_path / "new")
    (record,) = cli("generate", "x", "--control", tmp_path / "new" / "c.json", "--length", 4, "--json").records
    assert record["settings"]["heads"] == [f"{tmp_path / 'new' / 'head'}:early"]
    assert (record["settings"]["avoid"], record["model"]) == (["z,"], str(model_folder))


def test_with_nothing_in_the_budget_only_the_page_is_written(cli, model_folder, tmp_path):
    arguments = ["x", "--model", model_folder, "--words", "a", "--method", "weighted", "--out", tmp_path / "c.json"]
    cli("tune", *arguments, "--strengths", 50, "--length", 9).assert_refused("No strength above 0")
    assert [path.name for path in tmp_path.iterdir()] == ["c.html"]
    cli("tune", *arguments).assert_refused("exists already")
    cli("tune", *arguments, "--strengths", "a;b").assert_refused("numbers with commas")


def test_a_choice_that_does_little_gets_a_warning(pretrained, topic, tmp_path, caplog):
    options = {"model": pretrained, "topics": topic, "method": "weighted", "samples": 2, "length": 20, "min_dist": 0}
    for strength, is_warned in ((1e-4, True), (2, False)):
        caplog.clear()
        out = tmp_path / f"{is_warned}.json"
        tuning = jaxctrl.tune([HOSTILE, "y"], out, strengths=[strength], max_nats=99, max_perplexity=99, **options)
        assert ("do not clearly score above" in caplog.text) == page_data(tuning)["does_little"] == is_warned


def test_a_pair_is_scored_by_how_much_likelier_it_makes_the_text(pretrained, tmp_path):
    options = {"model": pretrained, "like": "a b", "method": "guided", "samples": 4, "length": 12, "min_dist": 0}
    plain, steered = jaxctrl.tune(
        "x", tmp_path / "c.json", strengths=[2], max_nats=99, max_perplexity=99, **options
    ).curve
    assert steered.score > max(plain.score, 0)


def test_a_stored_control_of_format_1_opens_whole(pretrained):
    path = helpers.DATA / "control_format_1.json"
    (sample,) = jaxctrl.generate("x", model=pretrained, control=path, length=3)
    stored = json.loads(path.read_text())
    assert (stored["settings"] | stored["targets"]).items() <= sample.record()["settings"].items()


def test_a_control_keeps_how_words_are_required(pretrained):
    spec = helpers.spec(model=pretrained, words="c, d", require="run, b", in_order=True, inflect=True, budget="none")
    control = tuning._control(spec, strength=1.0)
    again = helpers.spec(**control.beneath(CheckedOptions.of({"model": pretrained})))
    assert (again.rules, again.budget) == (spec.rules, None)


def test_a_damaged_control_is_named_with_its_line(tuned, tmp_path):
    (tmp_path / "control.json").write_text(tuned.control.read_text().replace("\n }\n}", ",\n }\n}"))
    with pytest.raises(jaxctrl.JaxctrlError, match=r"line \d+"):
        jaxctrl.generate("x", control=tmp_path / "control.json")


def test_the_page_names_the_limit_that_a_strength_broke(tuned):
    steps = page_data(tuned)["trials"][0]["steps"]
    assert [bool(step["broken"]) for step in steps] == [not step.within_budget for step in tuned.curve]
    assert "perplexity" in steps[-1]["broken"] or "dist" in steps[-1]["broken"]
