"""What is kept on disk between processes: entries, compiled programs, weights and tokenizers."""

import logging
import os
import shutil
import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pytest

import jaxctrl
from jaxctrl.core.methods import perturbation
from jaxctrl.models import folder as model_folder_module
from jaxctrl.models import loading
from jaxctrl.runtime import compiling
from jaxctrl.runtime.memo import Memo
from jaxctrl.runtime.warm_start import StoredProgram, jax_cache
from jaxctrl.runtime.warm_start import models as prepared
from jaxctrl.runtime.warm_start import programs as executables
from jaxctrl.runtime.warm_start.disk_cache import DiskCache
from tests import helpers

THINGS = DiskCache("things", 3000)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCTRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_comes_back_aligned_unless_it_is_stale_or_damaged(cache):
    THINGS.put("a", {"odd": np.arange(3, dtype=np.uint8), "even": np.arange(100.0)}, "stamp")
    found = THINGS.get("a", "stamp")
    np.testing.assert_array_equal(found["even"], np.arange(100.0))
    assert found["even"].ctypes.data % 64 == 0
    assert THINGS.get("a", "another stamp") is THINGS.get("b", "stamp") is None
    (path,) = (cache / "things").iterdir()
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:20],
        whole[:-200],
        *(whole[:at] + b"\x77" + whole[at + 1 :] for at in (0, 40, 90, 900)),
    ):
        path.unlink()
        path.write_bytes(damaged)
        assert THINGS.get("a", "stamp") is None
    THINGS.put("a", 7, "stamp")
    assert THINGS.get("a", "stamp") == 7


def test_the_least_recently_used_go_past_the_cap(cache):
    for key in "ab":
        THINGS.put(key, key * 1100)
    for path in (cache / "things").iterdir():
        os.utime(path, (1, 1))
    assert THINGS.get("a")
    THINGS.put("c", "c" * 1100)
    THINGS.put("d", "d" * 3000)
    assert [key for key in "abcd" if THINGS.get(key)] == ["a", "c"]


@pytest.mark.parametrize(("folder", "mode"), [("things", 0o707), ("things", 0o1777), (".", 0o777)])
def test_nothing_is_read_from_where_others_can_write(cache, caplog, folder, mode):
    THINGS.put("a", 1)
    (cache / folder).chmod(mode)
    with caplog.at_level(logging.WARNING):
        assert THINGS.get("a") is None
    assert "Others can write" in caplog.text


def test_a_later_process_neither_traces_nor_converts(cache, tmp_path, model_folder, monkeypatch):
    def texts(folder):
        monkeypatch.setattr(compiling, "_kept", Memo(compiling.MOST_KEPT))
        samples = jaxctrl.generate("é a", model=folder, length=6)
        for thread in threading.enumerate():
            if thread.name == prepared.WRITER:
                thread.join()
        return samples[0].record()

    monkeypatch.setattr(prepared, "_SMALLEST_COPIED", 0)
    first = texts(folder := shutil.copytree(model_folder, tmp_path / "model"))
    with monkeypatch.context() as later:
        for owner, name in ((jax, "jit"), (jaxctrl.GPT2, "from_params"), (model_folder_module, "read_tokenizer")):
            later.setattr(owner, name, lambda *_, name=name, **__: pytest.fail(f"{name} was called."))
        assert texts(folder) == first
    shutil.rmtree(cache / "programs")  # What is compiled again must not come from JAX's own cache.
    assert texts(folder) == texts(folder) == first
    assert isinstance(loading.as_pretrained(folder).tokenizer, prepared.TokenizerStandIn)
    assert callable(jaxctrl.load_model(folder).tokenizer)
    helpers.save_model(folder, helpers.random_state_dict(seed=1))
    assert texts(folder)["token_ids"] != first["token_ids"]


def test_a_program_that_calls_lapack_runs_in_a_later_process(cache):
    script = """
import jaxctrl, numpy as np
from jaxctrl.core.attributes.guide_fitting import fit_guide
from jaxctrl.runtime.compiling import Program
jaxctrl.configure_process()
print(Program(fit_guide)(np.eye(2, dtype="f"), np.eye(2, dtype="f"), np.ones(2, bool)))
"""
    first, later = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == later


def test_a_program_with_a_user_s_code_is_not_stored():
    class Own(jaxctrl.Plain):
        pass

    def name(method):
        return StoredProgram.of(jaxctrl.decode, compiling.signature(method))

    assert name(Own()) is None
    assert len({name(jaxctrl.PPLM(helpers.bag(), window=window)) for window in (1, 2)} - {None}) == 2
    with jax.default_matmul_precision("bfloat16"):
        other = name(jaxctrl.Plain())
    assert other != name(jaxctrl.Plain())


def test_jax_keeps_no_code_in_a_folder_that_others_can_write_to(cache, monkeypatch):
    cache.mkdir()
    cache.chmod(0o777)
    updates = []
    monkeypatch.setattr(
        jax_cache.jax,
        "config",
        types.SimpleNamespace(
            values={"jax_compilation_cache_dir": None}, update=lambda *setting: updates.append(setting)
        ),
    )
    jax_cache.switch_on()
    assert (updates, list(cache.iterdir())) == ([], [])
    cache.chmod(0o700)
    jax_cache.switch_on()
    assert ("jax_compilation_cache_dir", str(cache.resolve() / "compiled")) in updates


def test_nothing_is_stored_once_the_source_on_disk_is_not_the_code_that_runs(cache, monkeypatch):
    monkeypatch.setattr(jaxctrl, "_IMPORTED_AT", 0)
    THINGS.put("a", 1)
    assert list((cache / "things").iterdir()) == []


def test_a_program_that_fails_to_load_or_to_save_is_compiled_again(cache, monkeypatch):
    def divergence():
        monkeypatch.setattr(compiling, "_kept", Memo(1))
        return compiling.Program(perturbation.kl_divergence)(np.zeros((1, 1), "f"), np.zeros((1, 1), "f")).tolist()

    def fail(*_):
        raise RuntimeError

    expected = divergence()
    assert len(list((cache / "programs").iterdir())) == 1
    monkeypatch.setattr(executables.serialize_executable, "deserialize_and_load", fail)
    monkeypatch.setattr(executables.serialize_executable, "serialize", fail)
    assert divergence() == expected
    assert list((cache / "programs").iterdir()) == []
