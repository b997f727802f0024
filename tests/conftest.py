import gc
import logging
import math
import os
from pathlib import Path

import hypothesis
import jax
import jaxtyping
import pytest

import jaxctrl
import jaxctrl.runtime.warm_start.models
from jaxctrl.cli.app import main
from jaxctrl.models.peft_files import write_adapter
from jaxctrl.runtime import compiling, warm_start
from jaxctrl.runtime.process import release_freed_memory
from jaxctrl.training.curves import plot_curves
from tests import helpers

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault(
    "USE_TORCH", "AUTO"
)  # A command that runs in this process must not hide PyTorch from later tests.
# Compiling takes most of the tests' time, and their models are too small to gain from optimised code.
os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=0 {helpers.QUICK_COMPILING}")
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # As the command does: tracing makes many small objects.
hypothesis.settings.register_profile("thorough", max_examples=300)

MOST_KEPT_BYTES = 2.3e9

WITH_CURVES = ("test_finetune", "test_runs")
LONGEST = ("test_docs", "test_lab", "test_runs", "test_devices", "test_frontiers", "test_search", "test_guides")


def pytest_configure(config):
    """Where each core has a worker, each worker keeps to its own, so that XLA's threads do not contend."""
    worker = getattr(config, "workerinput", None)
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == worker["workercount"]:
            os.sched_setaffinity(0, {cores[int(worker["workerid"].removeprefix("gw"))]})


def pytest_collection_modifyitems(items):
    """The longest modules start first, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.stem not in LONGEST)


def pytest_collection_finish():
    gc.freeze()  # What the imports made is never garbage, and would be most of each collection's work.


def pytest_itemcollected(item):
    if (quick := item.get_closest_marker("quick_cases")) and item.callspec.id not in quick.args:
        item.add_marker(pytest.mark.thorough)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    of_this_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["JAXCTRL_CACHE"] = os.environ.get("JAXCTRL_TEST_CACHE", str(of_this_run / "cache"))
    # The workers and their subprocesses share all compiled code, however small, and note no stack for each operation.
    for name, value in {
        "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(of_this_run / "compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_traceback_in_locations_limit": 0,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    jaxctrl.configure_process()
    warm_start.models._SMALLEST_COPIED = math.inf  # Copying a real model's weights pays only in later processes.


@pytest.fixture(autouse=True, scope="module")
def _bounded_memory():
    """Compiled code is what fills a worker. Freeing it after every module would cost more tracing than it saves."""
    yield
    statm = Path("/proc/self/statm")
    if statm.exists() and int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") > MOST_KEPT_BYTES:
        compiling._kept.clear()
        jax.clear_caches()
        gc.collect()
        release_freed_memory()


@pytest.fixture(autouse=True, scope="module")
def _only_the_work_that_it_is_about(request):
    """In the quick tests, only the modules about the cores check arrays' shapes. Few draw training curves."""
    name = request.path.stem
    is_quick = "not thorough" in request.config.option.markexpr
    is_about_a_core = "core" in request.path.relative_to(helpers.ROOT).parts or name == "test_package"
    jaxtyping.config.update("jaxtyping_disable", is_quick and not is_about_a_core)

    def plot_once(records, path):
        if name in WITH_CURVES and not path.exists():
            plot_curves(records, path)
        path.touch()

    with pytest.MonkeyPatch.context() as patch:
        if is_quick:
            patch.setattr("jaxctrl.training.folder.plot_curves", plot_once)
        yield


@pytest.fixture(scope="session")
def model():
    return jaxctrl.GPT2.from_params(helpers.random_state_dict(), helpers.CONFIG)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return helpers.save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def roomy_folder(tmp_path_factory):
    return helpers.save_llama(tmp_path_factory.mktemp("roomy"), max_position_embeddings=1152)


@pytest.fixture(scope="session")
def pretrained(model_folder):
    return jaxctrl.load_model(model_folder)


@pytest.fixture(scope="session")
def adapter_folder(tmp_path_factory, pretrained):
    folder = tmp_path_factory.mktemp("adapter")
    write_adapter(folder, jaxctrl.new_adapter(pretrained.model, jax.random.key(1), rank=2), pretrained.model, "tiny")
    return folder


@pytest.fixture(scope="session")
def topic(tmp_path_factory):
    path = tmp_path_factory.mktemp("topics") / "letters.txt"
    path.write_text("a\nb\nc\n")
    return str(path)


@pytest.fixture(scope="session")
def head_file(tmp_path_factory, pretrained):
    folder = tmp_path_factory.mktemp("head")
    jaxctrl.train_head(helpers.save_labelled(folder / "data.tsv"), folder / "head", model=pretrained)
    return folder / "head"


@pytest.fixture
def accelerator_layout(monkeypatch):
    """Models that are made and traced from here on take the path of a GPU or a TPU."""
    monkeypatch.setattr("jaxctrl.core.platform.on_cpu", lambda: False)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its exit code, stdout and stderr."""
    logger = logging.getLogger("jaxctrl")

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return helpers.Result(stop.value.code or 0, *capsys.readouterr())

    yield run
    logger.handlers, logger.propagate = [], True
