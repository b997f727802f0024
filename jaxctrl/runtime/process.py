"""Process-wide settings that make jaxctrl faster. Nothing applies them but the commands, or you."""

import ctypes
import os
import platform

from jaxctrl.runtime import warm_start

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_KEPT_BYTES = 2**31 - 1


def configure_process() -> None:
    """Keeps compiled code and weights on disk, and freed memory in the process. Call it before JAX runs anything.

    XLA's CPU backend allocates its scratch space anew for every call. By default glibc hands large blocks
    back to the system, so each call pays for the page faults again.
    """
    warm_start.switch_on()
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _KEPT_BYTES)):
            mallopt(option, value)


def release_freed_memory() -> None:
    """Hands back the scratch space of loading or compiling, which would otherwise be kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
