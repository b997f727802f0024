"""Downloads, from a stand-in for the hub's client that copies files out of a folder."""

import errno
import fnmatch
import os
import shutil
from unittest import mock

import pytest
from huggingface_hub.errors import GatedRepoError

import jaxctrl
from jaxctrl.models import folder
from tests import helpers


@pytest.fixture
def repository(tmp_path, monkeypatch):
    remote, local = helpers.save_model(tmp_path / "remote"), tmp_path / "local"

    def snapshot_download(name, allow_patterns=(), local_files_only=False, revision=None):
        if local_files_only and not local.exists():
            raise FileNotFoundError(name)
        if revision:  # As behind a mirror that lists the main branch alone.
            return local
        local.mkdir(exist_ok=True)
        for path in remote.iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, local)
        return local

    monkeypatch.setattr(folder, "snapshot_download", snapshot_download)
    monkeypatch.setattr(folder, "try_to_load_from_cache", lambda *_, **__: "known")
    return remote


def test_each_framework_gets_the_weights_that_it_reads_and_no_others(repository):
    (repository / "model.safetensors").rename(repository / "pytorch_model.bin")
    (repository / "flax_model.msgpack").write_bytes(b"")
    names = {path.name for path in folder.locate("some/judge", formats=folder.PYTORCH_WEIGHTS).iterdir()}
    assert ("pytorch_model.bin" in names, "flax_model.msgpack" in names) == (True, False)


def test_a_download_that_ends_without_weights_says_so_and_goes_on_later(repository, tmp_path):
    (repository / "model.safetensors").rename(tmp_path / "out of reach")
    with pytest.raises(jaxctrl.JaxctrlError, match=r"No weights of some/model arrived\. Check the network"):
        folder.locate("some/model")
    (tmp_path / "out of reach").rename(repository / "model.safetensors")
    assert (folder.locate("some/model") / "model.safetensors").exists()


def test_a_sentencepiece_model_is_fetched_and_its_packages_are_named(repository):
    (repository / "vocab.json").unlink()
    (repository / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    (repository / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    with pytest.raises(jaxctrl.JaxctrlError, match="pip install sentencepiece protobuf"):
        jaxctrl.load_model("some/model")


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (GatedRepoError("401", response=mock.MagicMock()), "Accept its licence.*log in"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "Free some space"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error, remedy):
    monkeypatch.setattr(folder, "snapshot_download", mock.Mock(side_effect=error))
    with pytest.raises(jaxctrl.JaxctrlError, match=remedy):
        jaxctrl.load_model("some/model")
