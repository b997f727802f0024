"""Process-wide settings that make jaxctrl faster. Nothing applies them but the commands, or you."""

import ctypes
import os
import platform

import jax

from jaxctrl.support.downloads import cache_folder

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 2**31 - 1


def configure_process() -> None:
    """Keeps compiled code on disk, and freed memory in the process. Call it before anything runs in JAX.

    XLA's CPU backend allocates its scratch space anew for every call. By default glibc hands large blocks
    back to the system, so each call pays for the page faults again.
    """
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _KEPT_BYTES)):
            mallopt(option, value)


def release_freed_memory() -> None:
    """After loading or compiling, whose scratch space `configure_process` would otherwise keep for good."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
