"""Starts JAX for a command."""

import gc
import importlib.metadata
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
"""At Python's 700, importing and tracing spend a tenth of their time looking for garbage."""

_REPEATABLE = "xla_gpu_deterministic_ops"


def start(cpu_only: bool = False, with_torch: bool = False) -> None:
    """Imports JAX, with the caches and the memory settings that make a command quick."""
    if not with_torch:
        _hide_torch()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    import jax

    from jaxctrl.runtime.process import configure_process

    configure_process()
    if cpu_only:
        jax.config.update("jax_platforms", "cpu")


def start_generating(options: Mapping[str, object], records: Sequence[object] | None) -> None:
    """Starts JAX, with PyTorch only for a scorer, which the flags, a control or a record may name."""
    start(with_torch=True)
    from jaxctrl.requests.controls import read_control
    from jaxctrl.requests.records import option_of

    stored = read_control(Path(str(options["control"]))).targets if options.get("control") else {}
    fields = {field for record in records or () if isinstance(record, Mapping) for field in record}
    if not (options.get("scorer") or stored.get("scorer") or "scorer" in map(option_of, fields)):
        _hide_torch()


def _hide_torch() -> None:
    """Keeps transformers 4 from importing PyTorch, which takes seconds."""
    os.environ.setdefault("USE_TORCH", "0")


def train_repeatably() -> None:
    """Asks a GPU for sums in a fixed order, or a resumed run would end with other weights."""
    flags = os.environ.get("XLA_FLAGS", "")
    if _REPEATABLE not in flags and importlib.metadata.entry_points(group="jax_plugins"):
        os.environ["XLA_FLAGS"] = f"{flags} --{_REPEATABLE}=true".lstrip()


def _has_the_host_to_itself() -> bool:
    """Under Slurm and Open MPI, JAX gives each task one GPU unless it has a list. With an empty one, it gives all."""
    tasks = os.getenv("SLURM_NTASKS")
    hosts = os.getenv("SLURM_STEP_NUM_NODES")
    if local_tasks := os.getenv("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return local_tasks == "1"
    return tasks is not None and tasks == hosts


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins a cluster. Without a coordinator, JAX detects it: Slurm, Open MPI, Kubernetes or a TPU pod."""
    import jax

    from jaxctrl.errors import JaxctrlError, require

    start(with_torch=True)
    manual = (coordinator, processes, process_id)
    require(
        manual == (None, None, None) or (coordinator and process_id in range(processes or 0)),
        "Give --coordinator, --processes and --process-id together, with an id below the number of processes.",
    )
    on_loopback = coordinator is not None and coordinator.startswith(("127.", "localhost:", "[::1]"))
    try:
        jax.distributed.initialize(
            *manual,
            local_device_ids=[] if _has_the_host_to_itself() and not os.getenv("JAX_LOCAL_DEVICE_IDS") else None,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
        )
    except (ValueError, RuntimeError) as error:
        raise JaxctrlError(
            f"Cannot join the other hosts ({error}). Give --coordinator, --processes and --process-id."
        ) from None
    if jax.process_index() > 0:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
