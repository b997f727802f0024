"""What a release stored opens whole and resumes, and the commands still print its fields."""

import json
import shutil
from pathlib import Path

import pytest

import jaxctrl
from jaxctrl.requests.methods.table import METHODS
from tests import helpers
from tests.maskgan import runs
from tests.promises import jobs, record

QUICK = {"91310ff": ["plain", "control"], "4bf12f6": ["codes", "control"], "a23707c": ["plain", "codes"]}

SAMPLE_FILES = [
    pytest.param(release, name, marks=() if name in QUICK.get(release, ["plain"]) else pytest.mark.thorough)
    for release in sorted(path.name for path in record.RELEASES.iterdir())
    for name in record.read(release, "jobs")
]
OTHER_TEXT = {
    ("91310ff", "phrases"),
    ("91310ff", "chat"),
    ("4bf12f6", "chat"),
    ("4bf12f6", "control"),
    ("4bf12f6", "like"),
}
"""A correction changes these jobs' text, as token healing may that of any prompt but the empty one."""

OF_THE_RELEASE = ("format", "job", "contents", "version")
# What CHANGELOG.md lists as corrections, since that release. The value is then the new field that has the old meaning.
CORRECTED = {
    "head train": {"trained_on": None, "accuracy": None, "texts": None},
    "evaluate": {"perplexity": "mean_perplexity"},
    "evaluate continuations": {"perplexity": "mean_perplexity"},
}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def enter(release):
        record.lay_out(tmp_path)
        shutil.unpack_archive(record.RELEASES / release / "files.zip", tmp_path / "files")
        monkeypatch.chdir(tmp_path / "files")

    return enter


def assert_holds(new, old, where="output", corrected=None):
    """Fields may be added, and numbers may differ by rounding. A corrected field must only be there."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for name in old.keys() - set(OF_THE_RELEASE):
            if now := (corrected or {}).get(name, name):
                assert_holds(new[now], old[name], f"{where}.{name}", corrected)
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}[{index}]", corrected)
    else:
        assert new == (pytest.approx(old, rel=2e-3, abs=1e-4) if isinstance(old, float) else old), where


def effective(settings):
    """Without those of other methods, and the edition."""
    others = (kind.settings.model_fields for name, kind in METHODS.items() if name != settings["method"])
    idle = {"edition", *(name for names in others for name in names)}
    return {name: value for name, value in settings.items() if name not in idle}


@pytest.mark.parametrize(("release", "name"), SAMPLE_FILES)
def test_a_torn_file_of_samples_resumes_with_its_settings(enter, release, name):
    enter(release)
    path, command = Path(f"{name}.jsonl"), f"generate {record.read(release, 'jobs')[name]} --out {name}.jsonl"
    whole = path.read_text().splitlines(keepends=True)
    jobs.run(command)
    assert path.read_text() == "".join(whole)
    path.write_text(whole[0] + whole[1][:50])
    jobs.run(command)
    resumed = path.read_text().splitlines(keepends=True)
    assert resumed[0] == whole[0]
    afresh = jobs.run(command.replace(f"--out {name}.jsonl", "--json")) if name == "records" else []
    for place, (new, old) in enumerate(zip(map(json.loads, resumed), map(json.loads, whole), strict=True)):
        assert (new["prompt"], new["prompt_index"]) == (old["prompt"], old["prompt_index"])
        assert new["finish_reason"] != "failed"
        if name == "records" and new["prompt_index"]:  # The file has no settings for a kind of row that it lacks.
            assert (new["settings"], new["text"]) == (afresh[place]["settings"], afresh[place]["text"])
            continue
        if name != "rules":  # A record's rules are now among its sample's settings.
            assert_holds(new["settings"], effective(old["settings"]))
        if old["prompt"] == "" and (release, name) not in OTHER_TEXT:
            assert new["token_ids"] == old["token_ids"]
    jobs.run(command)
    assert path.read_text() == "".join(resumed)


def test_an_unfinished_ppo_run_resumes(enter):
    enter("4bf12f6")
    report = jaxctrl.finetune(["x"], "ppo", scorer=len, model="gpt2", steps=4, batch_size=4, rank=2, length=4)
    assert [json.loads(line)["step"] for line in Path("ppo/metrics.jsonl").read_text().splitlines()] == [2, report.step]


@pytest.mark.parametrize("name", jobs.OUTPUTS)
def test_a_command_prints_the_same_fields(enter, name):
    enter("91310ff")
    # By default it scored <unk>, which no sample has.
    printed = jobs.run(jobs.OUTPUTS[name] + " --markers paper" * (name == "maskgan evaluate"))
    stored = record.read("91310ff", "outputs")[name]
    for each in stored:
        each.update({"settings": effective(each["settings"])} if "settings" in each else {})
    assert_holds(printed, stored, corrected=CORRECTED.get(name))


def test_an_unfinished_maskgan_run_goes_on_as_it_would_have(enter, tmp_path):
    enter("91310ff")
    stored = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    resumed = record.resume_maskgan(tmp_path)
    assert len(resumed["metrics"]) > len(stored)
    assert_holds(resumed, record.read("91310ff", "maskgan"))


def test_a_maskgan_run_of_format_3_goes_on_to_its_next_stage(tmp_path):
    shutil.unpack_archive(helpers.DATA / "run_format_3.zip", run := tmp_path / "run")
    corpus = runs.write_corpus(tmp_path / "corpus.txt")
    best = jaxctrl.train_maskgan(corpus, run, config=runs.CONFIG, stages=["lm", "maskmle"])
    assert best["maskmle"]["validation_perplexity"] == pytest.approx(1.7752, rel=2e-3)
