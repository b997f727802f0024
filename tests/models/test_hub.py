"""Downloads, by the hub's real client from a hub on loopback. `make test` runs this under both major versions."""

import errno
import hashlib
import http.server
import json
import os
import shutil
import threading
from unittest import mock

import pytest
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import GatedRepoError

import jaxctrl
from jaxctrl.models import folder
from tests import helpers


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the files in the server's `folder` as any repository, at its `commit`."""

    def do_HEAD(self):
        self.server.requests.append(path := self.path.partition("?")[0])
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        if "/tree/" in path:
            entries = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]
            body = json.dumps(entries).encode()
        elif path.startswith("/api/"):
            about = {"id": "some/model", "sha": self.server.commit, "siblings": [{"rfilename": name} for name in files]}
            body = json.dumps(about).encode()
        else:
            body = files[path.rpartition("/")[2]]
        self.send_response(200)
        headers = {"X-Repo-Commit": self.server.commit, "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.commit, server.requests = helpers.save_model(tmp_path / "remote"), "a" * 40, []
        address = f"http://127.0.0.1:{server.server_port}"
        download = folder.hub.snapshot_download
        monkeypatch.setattr(
            folder.hub, "snapshot_download", lambda *name, **rest: download(*name, endpoint=address, **rest)
        )
        monkeypatch.setattr(folder.hub, "model_info", HfApi(endpoint=address).model_info)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_cached_model_is_used_with_no_request_even_once_main_has_moved(hub):
    first = jaxctrl.load_model("some/model").fingerprint
    assert hub.requests
    hub.commit, hub.requests = "b" * 40, []
    helpers.save_model(hub.folder, helpers.random_state_dict(seed=1))
    assert (jaxctrl.load_model("some/model").fingerprint, hub.requests) == (first, [])


def test_an_adapter_is_fetched_by_its_name_once(hub, model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    hub.folder = tmp_path / "files"
    shutil.copytree(tmp_path / "adapter", hub.folder, ignore=lambda root, names: [n for n in names if "." not in n])
    expected = jaxctrl.load_model(model_folder, adapter=hub.folder).adapter
    for is_cached in (False, True):
        hub.requests = []
        fetched = jaxctrl.load_model(model_folder, adapter="some/adapter").adapter
        assert (fetched.digest, fetched.codes, not hub.requests) == (expected.digest, expected.codes, is_cached)


def test_an_adapter_of_which_peft_cached_only_its_two_files_gets_its_codes(hub, model_folder, tmp_path):
    shutil.unpack_archive(helpers.DATA / "adapter_format_1.zip", tmp_path)
    hub.folder = tmp_path / "files"
    shutil.copytree(tmp_path / "adapter", hub.folder, ignore=lambda root, names: [n for n in names if "." not in n])
    folder.hub.snapshot_download("some/adapter", allow_patterns=["adapter_config.json", "adapter_model.safetensors"])
    codes = jaxctrl.load_model(model_folder, adapter="some/adapter").adapter.codes
    assert codes
    assert codes == jaxctrl.load_model(model_folder, adapter=hub.folder).adapter.codes


def test_only_the_weights_that_are_read_are_fetched_and_every_kind_of_vocabulary(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    for name in ("flax_model.msgpack", "sentencepiece.bpe.model", "bpe.codes"):
        (hub.folder / name).write_text(name)
    names = {path.name for path in folder.locate("some/model").iterdir()}
    assert names == {path.name for path in hub.folder.iterdir()} - {"flax_model.msgpack"}


def test_a_download_that_ends_without_weights_says_so_and_goes_on_later(hub, tmp_path):
    (hub.folder / "model.safetensors").rename(tmp_path / "out of reach")
    with pytest.raises(jaxctrl.JaxctrlError, match=r"No weights of some/model arrived\. Check the network"):
        folder.locate("some/model")
    (tmp_path / "out of reach").rename(hub.folder / "model.safetensors")
    hub.commit = "b" * 40
    assert (folder.locate("some/model") / "model.safetensors").exists()


def test_a_sentencepiece_model_is_fetched_and_its_packages_are_named(hub):
    (hub.folder / "vocab.json").unlink()
    (hub.folder / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    (hub.folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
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
    monkeypatch.setattr(folder.hub, "snapshot_download", mock.Mock(side_effect=error))
    with pytest.raises(jaxctrl.JaxctrlError, match=remedy):
        jaxctrl.load_model("some/model")
