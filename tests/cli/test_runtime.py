"""What a command arranges for a cluster or a GPU, before JAX starts."""

import os

import jax
import pytest
from jax._src import clusters

from jaxctrl.cli import runtime

SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
MPI = {"OMPI_MCA_orte_hnp_uri": "1.0;tcp://127.0.0.1:1", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}


@pytest.mark.parametrize(
    ("cluster", "environment", "limited_to"),
    [
        ("slurm", SLURM | {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2"}, []),
        ("slurm", SLURM | {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "2"}, [0]),
        ("ompi", MPI | {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, []),
        ("ompi", MPI | {"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, [0]),
    ],
)
def test_a_task_is_limited_to_one_gpu_only_if_it_shares_its_host(monkeypatch, cluster, environment, limited_to):
    found = []

    def detect(*manual, local_device_ids, **_):
        found.extend(clusters.ClusterEnv.auto_detect_unset_distributed_params(*manual, local_device_ids, cluster, 1))

    monkeypatch.setattr(jax.distributed, "initialize", detect)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    runtime.join_hosts(None, None, None)
    assert found[-1] == limited_to


def test_training_on_a_gpu_is_deterministic_unless_the_user_says_otherwise(cli, monkeypatch):
    def flags_of(command, given="", plugins=("cuda",)):
        monkeypatch.setenv("XLA_FLAGS", given)
        monkeypatch.setattr(runtime.importlib.metadata, "entry_points", lambda group: plugins)
        cli(command, "--help")
        return os.environ["XLA_FLAGS"]

    option, off = "xla_gpu_deterministic_ops", "--xla_gpu_deterministic_ops=false"
    assert flags_of("finetune", "--other") == f"--other --{option}=true"
    assert (flags_of("finetune", off), flags_of("finetune", plugins=()), flags_of("generate")) == (off, "", "")
    assert jax.jit(lambda: 1).lower().compile({option: True})() == 1  # XLA refuses a name that it does not know.
