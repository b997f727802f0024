"""Several devices, and several hosts, give the results of one device."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxctrl
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES
from tests import helpers
from tests.maskgan import runs

# Gloo would otherwise listen on the address of the machine's name.
ON_LOOPBACK = """
import functools, sys
from jaxlib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
from jaxctrl.cli.app import main
main(sys.argv[1:])
"""


def command(*arguments, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    result = helpers.python("-c", ON_LOOPBACK, *arguments, env=environment, timeout=400)
    assert result.returncode == 0, result.stderr
    return result.stdout


def four_devices(*arguments):
    return command(*arguments, devices=4)


def split_weights(*arguments):
    return command(*arguments, "--shards", 4, devices=8)


def two_hosts(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2, "--process-id"]
    with ThreadPoolExecutor() as pool:
        leader, follower = pool.map(lambda index: command(*cluster, index, *arguments), range(2))
    assert "{" not in follower
    return leader


@pytest.mark.parametrize(
    ("launch", "rules"),
    [
        (split_weights, ["--guide", "x, y", "--like", "a b"]),
        (two_hosts, []),
        (four_devices, []),
        (four_devices, ["--require", "ab", "--ban", "c", "--particles", 2]),
    ],
    ids=["split_weights", "two_hosts", "four_devices", "particles"],
)
@pytest.mark.quick_cases("four_devices")
def test_generation(launch, rules, cli, model_folder, topic, tmp_path):
    (tmp_path / "prompts").write_text("one\na longer prompt than one bucket")
    arguments = [
        "generate",
        "--prompts",
        tmp_path / "prompts",
        "--model",
        model_folder,
        "--topic",
        topic,
        "--samples",
        3,
    ]
    arguments += ["--head", f"{helpers.save_head(tmp_path / 'head.pt')}:0", "--length", 8, "--iterations", 2, *rules]
    launch(*arguments, "--out", tmp_path / "out")
    spread = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert spread == [
        record | {"score": pytest.approx(record["score"], abs=1e-3)} for record in cli(*arguments, "--json").records
    ]


@pytest.mark.thorough
def test_weights_go_straight_to_their_devices_and_are_not_sent_again(model_folder):
    script = f"""
import gc, jax, jaxctrl
from jaxctrl.runtime import devices
for count, shape in ((8, (8, 16)), (1, (64, 16))):
    loaded = jaxctrl.load_model({str(model_folder)!r}, shards=count)
    gc.collect()
    shards = [shard for array in jax.live_arrays() for shard in array.addressable_shards]
    sizes = [sum(shard.data.nbytes for shard in shards if shard.device == device) for device in jax.devices()]
    assert max(sizes) < 1.05 * min(sizes), sizes
    assert loaded.model.blocks.mlp_in.weight[0].addressable_shards[0].data.shape == shape
    with jax.transfer_guard("disallow_explicit"):
        devices.replicate((loaded.model, loaded.for_gradients), devices.mesh_of(loaded.model))
"""
    result = helpers.python("-c", script, env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"})
    assert result.returncode == 0, result.stderr


@pytest.mark.thorough
def test_fine_tuning(cli, model_folder, tmp_path):
    train = ["finetune", helpers.save_labelled(tmp_path / "data.tsv"), "--model", model_folder, "--json"]
    train += ["--steps", 6, "--save-every", 3, "--batch-size", 6, "--length", 8, "--learning-rate", 0.02, "--out"]
    (alone,), spread = cli(*train, tmp_path / "one").records, json.loads(four_devices(*train, tmp_path / "four"))
    for name in ("step", "loss", "validation_loss", "gradient_norm"):
        assert spread[name] == pytest.approx(alone[name], rel=1e-4)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    config = runs.CONFIG | {"lm": runs.SHORT | {"batch_size": 6}, "maskmle": runs.SHORT | {"batch_size": 8}}
    corpus = runs.write_corpus(folder / "corpus")
    jaxctrl.train_maskgan(corpus, folder / "run", config=config)
    return [
        "maskgan",
        "train",
        corpus,
        "--config",
        runs.write_config(folder / "config", config),
        "--out",
    ], folder / "run"


@pytest.mark.parametrize(
    ("first", "last"), [(four_devices, two_hosts), pytest.param(two_hosts, four_devices, marks=pytest.mark.slow)]
)
@pytest.mark.thorough
def test_training_goes_on_with_another_number_of_devices(first, last, on_one_device, cli, tmp_path):
    train, expected = on_one_device
    first(*train, tmp_path, "--stage", "lm", "--stage", "maskmle")
    assert cli(*train, tmp_path, "--stage", "warmup").code == 0
    last(*train, tmp_path)
    runs.assert_same_weights(expected, tmp_path, DEFAULT_STAGES, tolerance=1e-3)
    assert len(RunFolder(tmp_path).read_metrics()) == len(RunFolder(expected).read_metrics())
