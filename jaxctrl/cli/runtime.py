"""Process-wide JAX settings, which only a command may change."""

import os
import sys
from pathlib import Path


def start(cpu_only: bool = False) -> None:
    """Keeps compiled code on disk, so that the next run of a command starts quickly."""
    import jax

    from jaxctrl.files.downloads import cache_folder

    if cpu_only:
        jax.config.update("jax_platforms", "cpu")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Without a coordinator, JAX detects the cluster: Slurm, Open MPI, Kubernetes or a TPU pod."""
    import jax

    from jaxctrl.errors import JaxctrlError, require

    manual = (coordinator, processes, process_id)
    require(
        manual == (None, None, None) or (coordinator and process_id in range(processes or 0)),
        "Give --coordinator, --processes and --process-id together, with an id below the number of processes.",
    )
    on_loopback = coordinator is not None and coordinator.startswith(("127.", "localhost:", "[::1]"))
    try:
        jax.distributed.initialize(
            *manual,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
        )
    except (ValueError, RuntimeError) as error:
        raise JaxctrlError(
            f"Cannot join the other hosts ({error}). Give --coordinator, --processes and --process-id."
        ) from None
    if jax.process_index() > 0:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
