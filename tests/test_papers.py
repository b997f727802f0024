"""Every command of docs/papers.md runs, in a world where each model, judge and download is a toy."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import jaxctrl
from jaxctrl.io.downloads import Download
from jaxctrl.maskgan.training.settings import RunSettings, resolve
from jaxctrl.models import folder as model_folder
from jaxctrl.targets import paper
from tests import helpers
from tests.maskgan import runs
from tests.models.test_classifiers import saved

SMALLER = {
    "pplm_tables.py": "--size quick --batch 2 --methods BC",
    "pplm_tasks.py": "--prefixes 2",
    "maskgan_paper.py": "--samples 8",
    "seqgan_oracle.py": "--words 20 --length 4 --texts 128 --epochs 2 --filters 1 --warmup-steps 2 --updates 2",
    "maskgan evaluate": "--samples 8",
}
TOY_RUN = {name: runs.CONFIG[name] for name in ("width", "layers", "validation_windows", "validation_samples")} | {
    stage: {"steps": 2, "evaluate_every": 2, "batch_size": 4} for stage in ("lm", "maskmle", "maskgan")
}
LABELS = ["positive", "negative", "entailment", "toxic"]


def commands(section):
    page = (helpers.ROOT / "docs" / "papers.md").read_text()
    text = page.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]


def write_downloads(folder):
    for download in paper.WORD_LISTS.values():
        (folder / Path(download.name).name).write_text("a\nb\n")
    for download, classes in paper.HEADS.values():
        path = folder / Path(download.name).name
        weight = np.random.default_rng(0).normal(size=(len(classes), helpers.WIDTH)).astype("f")
        helpers.save_legacy_state_dict(path, {"mlp.weight": weight, "mlp.bias": weight[:, 0].copy()})
        numbers = {name: number for number, name in enumerate(classes)}
        about = {"class_size": len(classes), "embed_size": helpers.WIDTH, "class_vocab": numbers}
        path.with_name(f"{path.stem}_meta.json").write_text(json.dumps(about))
    for part in ("train", "valid", "test"):
        runs.write_corpus(folder / f"ptb.{part}.txt")


def write_data(folder):
    helpers.save_labelled(folder / "imdb_openings.tsv", helpers.labelled_rows(80))
    headlines = [(label, f"{label} a {number}") for number in range(8) for label in ("clickbait", "news")]
    helpers.save_labelled(folder / "clickbait.tsv", headlines)
    helpers.save_json_lines(folder / "challenging_report.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    tasks = ["computers", "legal", "military", "politics", "religion", "science", "space", "clickbait", "positive"]
    published = [
        {"task": task, "method": method, "prefix": prefix, "text": f"{prefix} b c d", "on_attribute": prefix == "a"}
        for task in tasks
        for method in ("B", "BC", "BCR")
        for prefix in "ax"
    ]
    helpers.save_json_lines(folder / "published_samples.jsonl", published)


@pytest.fixture
def run(cli, capsys, monkeypatch, tmp_path):
    """Runs a command at a toy size, and returns what it printed."""
    monkeypatch.setitem(helpers.CONFIG, "n_positions", 768)
    model = helpers.save_model(tmp_path / "model")
    saved(judge := tmp_path / "judge", {}, id2label=dict(enumerate(LABELS)))
    write_downloads(tmp_path)
    write_data(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "experiments").symlink_to(helpers.ROOT / "experiments")

    def locate(name, check_config=None, formats=()):
        return Path(name) if Path(name).is_dir() else judge if formats == model_folder.PYTORCH_WEIGHTS else model

    def toy_training(*arguments, config, **options):
        resolve(RunSettings(), config)  # The command's own config must be valid, though the toy one replaces it.
        return train(*arguments, config=TOY_RUN | {"warmup": {"steps": 2}, "window": 8}, **options)

    train = jaxctrl.train_maskgan
    monkeypatch.setattr(jaxctrl, "train_maskgan", toy_training)
    monkeypatch.setattr(model_folder, "locate", locate)
    monkeypatch.setattr(Download, "fetch", lambda self: tmp_path / Path(self.name).name)
    monkeypatch.syspath_prepend(helpers.ROOT / "experiments")
    monkeypatch.chdir(tmp_path)

    def run(command):
        program, *arguments = shlex.split(
            " ".join([command, *(more for name, more in SMALLER.items() if name in command)])
        )
        if program == "jaxctrl":
            result = cli(*arguments)
            assert result.code == 0, result.err
            return result.out
        monkeypatch.setattr("sys.argv", arguments)
        runpy.run_path(arguments[0], run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.thorough
@pytest.mark.parametrize("section", ["PPLM", "MaskGAN"])
def test_each_command_prints_its_result(run, section):
    assert commands(section)
    for command in commands(section):
        printed = run(command)
        assert re.search(r"\| -?\d|perplexity +\d|Once upon a time", printed), (command, printed)
