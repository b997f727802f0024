"""Each fault ends in one clear message, and leaves earlier results whole."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from jax._src import compilation_cache

import jaxctrl
from jaxctrl.io import atomic
from jaxctrl.runtime import memory
from jaxctrl.runtime.warm_start import jax_cache
from tests import helpers
from tests.helpers import DATA


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.98, "foreign"])
@pytest.mark.parametrize("name", ["head_format_1.safetensors", "random_head.pt", "control_format_1.json"])
def test_a_truncated_or_foreign_file_is_named(cli, model_folder, tmp_path, name, kept):
    data = (DATA / name).read_bytes()
    foreign = (model_folder / ("config.json" if "control" in name else "model.safetensors")).read_bytes()
    (tmp_path / name).write_bytes(foreign if kept == "foreign" else data[: int(kept * len(data))])
    option = ["--control", tmp_path / name] if "control" in name else ["--head", f"{tmp_path / name}:0"]
    cli("generate", "x", "--model", model_folder, *option).assert_refused(name)


def test_a_full_disk_leaves_no_half_written_file(cli, model_folder, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data = helpers.save_labelled(tmp_path / "data")
    monkeypatch.setattr(atomic.os, "fsync", full)
    cli("head", "train", data, "--model", model_folder, "--out", tmp_path / "head").assert_refused("free space")
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.thorough
def test_a_disk_that_fills_during_a_bulk_run_leaves_whole_lines(model_folder, tmp_path):
    arguments = [
        "generate",
        "x",
        "--model",
        model_folder,
        "--method",
        "plain",
        "--samples",
        6,
        "--out",
        tmp_path / "out",
    ]
    limited = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (3000, 3000)); from jaxctrl.cli.app import main; main()"
    )
    result = helpers.python("-c", limited, *arguments, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    helpers.Result(result.returncode, result.stdout, result.stderr).assert_refused("free space")
    kept = (tmp_path / "out").read_text()
    assert kept.endswith("}\n")
    assert helpers.python("-m", "jaxctrl", *arguments).returncode == 0
    assert (tmp_path / "out").read_text().startswith(kept)


def test_ctrl_c_says_so_and_leaves_whole_lines(model_folder, tmp_path):
    out = tmp_path / "out"
    arguments = ["generate", "x", "--model", model_folder, "--method", "plain", "--samples", "100000", "--out", out]
    # A shell's background jobs inherit an ignored SIGINT.
    script = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from jaxctrl.cli.app import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        error = child.communicate(timeout=120)[1]
    assert (child.returncode, "Interrupted" in error, "Traceback" in error) == (130, True, False)
    assert out.read_text().endswith("}\n")
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.download
def test_without_a_network_a_cached_model_works_and_another_is_explained(cli, monkeypatch):
    jaxctrl.load_model("distilgpt2")

    def unreachable(*_, **__):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr(socket, "getaddrinfo", unreachable)
    monkeypatch.setattr(socket.socket, "send", unreachable)
    assert jaxctrl.load_model("distilgpt2").encode("a") == [50256, 64]
    cli("generate", "x", "--model", "nobody/not-cached").assert_refused("check the network")


def test_training_that_cannot_fit_is_refused_before_it_writes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 2**33)
    (tmp_path / "text").write_text("a b c d e\n" * 200)
    (tmp_path / "big.toml").write_text("width = 10000\nlayers = 100")
    result = cli("maskgan", "train", tmp_path / "text", "--config", tmp_path / "big.toml", "--out", tmp_path / "run")
    result.assert_refused("GB of memory", "Lower batch_size")
    assert not (tmp_path / "run").exists()


@pytest.mark.thorough
def test_a_terminal_without_unicode_gets_escapes(model_folder):
    arguments = ["generate", "é", "--model", model_folder, "--method", "plain", "--length", 1]
    result = helpers.python("-m", "jaxctrl", *arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stdout[:4]) == (0, "\\xe9")


def test_torn_compiled_code_is_deleted_and_the_cache_has_a_cap(tmp_path, monkeypatch):
    whole = compilation_cache.compress_executable(os.urandom(1000))
    for age, (name, data) in enumerate({"old": whole, "torn": whole[:99], "new": whole}.items()):
        (tmp_path / f"{name}-cache").write_bytes(data)
        os.utime(tmp_path / f"{name}-cache", (age + 1, age + 1))
    monkeypatch.setattr(jax_cache, "MOST_COMPILED_BYTES", 1500)
    jax_cache._tidy(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["new-cache"]


@pytest.mark.thorough
def test_a_disk_that_fills_during_a_checkpoint_gives_one_message(model_folder, tmp_path):
    data = helpers.save_labelled(tmp_path / "data.tsv")
    arguments = ["finetune", data, "--model", model_folder, "--steps", 1, "--batch-size", 2, "--out", tmp_path / "out"]
    limited = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (20_000,) * 2); from jaxctrl.cli.app import main; main()"
    )
    result = helpers.python("-c", limited, *arguments, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    helpers.Result(result.returncode, result.stdout, result.stderr).assert_refused("free space")
    assert len(result.stderr.splitlines()) <= 2, result.stderr
