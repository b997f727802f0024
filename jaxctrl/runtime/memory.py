"""Refuses work that cannot fit in memory, before the system would kill it."""

import contextlib
import math
import os
from pathlib import Path

import jax

from jaxctrl.errors import require

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def accelerator_bytes() -> int | None:
    """Returns an accelerator's memory, or None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def host_bytes() -> float:
    """Returns the machine's memory, or its container's if that is less."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed: float, work: str, remedy: str) -> None:
    """Refuses work that takes at least `needed` bytes on one device, if there are fewer."""
    available = accelerator_bytes() or host_bytes()
    require(
        needed <= available,
        f"{work} needs at least {needed / 1e9:,.1f} GB of memory, and there are {available / 1e9:,.1f}. {remedy}",
    )
