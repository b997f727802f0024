import gzip
import hashlib
import zipfile

import pytest

import jaxctrl
from jaxctrl.io.downloads import Download
from jaxctrl.targets.heads import built_in
from tests import helpers


def test_a_head_that_does_not_ship_for_a_model_is_trained_once(cli, model_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCTRL_CACHE", str(tmp_path / "cache"))
    trees = [
        f"({4 * (label == 'early')} {' '.join(f'(2 {word})' for word in text.split())})"
        for label, text in helpers.labelled_rows(120)
    ]
    with zipfile.ZipFile(tmp_path / "trees.zip", "w") as archive:
        archive.writestr("trees/train.txt", "\n".join(trees))
    digest = hashlib.sha256((tmp_path / "trees.zip").read_bytes()).hexdigest()
    command = [
        "generate",
        "x",
        "--model",
        model_folder,
        "--head",
        "sentiment:very_positive",
        "--method",
        "vector",
        "--json",
    ]

    def published_at(address):
        source = built_in.SOURCES["sentiment"]._replace(files=(Download("trees.zip", address, digest),))
        monkeypatch.setitem(built_in.SOURCES, "sentiment", source)

    with helpers.serving(tmp_path) as address:
        published_at(f"{address}/missing.zip")
        cli(*command).assert_refused("No sentiment head ships", "save it as", "head train")
        published_at(f"{address}/trees.zip")
        first = cli(*command)
    second = cli(*command)
    assert ("It takes about 1 min" in first.err, second.err, second.records) == (True, "", first.records)
    (kept,) = (tmp_path / "cache" / "heads").iterdir()
    assert jaxctrl.evaluate_head(kept, ["a b c", "x y z"], labels=["very_positive", "very_negative"]).accuracy == 1


@pytest.mark.parametrize("label", ["clickbait", "non_clickbait"])
def test_a_file_of_headlines_is_labelled_by_its_name(tmp_path, label):
    (tmp_path / f"{label}_data.gz").write_bytes(gzip.compress(b"One Thing\n\nTwo\n\n"))
    assert built_in.SOURCES["clickbait"].read(tmp_path / f"{label}_data.gz") == [(label, "One Thing"), (label, "Two")]
