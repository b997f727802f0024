"""Process-wide settings that make jaxctrl faster. Nothing applies them but the commands, or you."""

import contextlib
import ctypes
import os
import platform
import zlib
from pathlib import Path

import jax
from jax._src import compilation_cache

from jaxctrl.io.downloads import cache_folder
from jaxctrl.runtime.warm_start import disk_cache as shelves

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_KEPT_BYTES = 2**31 - 1

MOST_COMPILED_BYTES = 2**30


def configure_process() -> None:
    """Keeps compiled code and weights on disk, and freed memory in the process. Call it before JAX runs anything.

    XLA's CPU backend allocates its scratch space anew for every call. By default glibc hands large blocks
    back to the system, so each call pays for the page faults again.
    """
    shelves.is_open = True
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        with contextlib.suppress(OSError):
            _tidy(cache_folder() / "compiled")
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _KEPT_BYTES)):
            mallopt(option, value)


def _tidy(folder: Path) -> None:
    """Deletes the least recently used code past the cap, and torn entries, which JAX would never replace."""
    stamp = folder / "checked"
    total = 0
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.touch()
    unpack = getattr(compilation_cache, "decompress_executable", zlib.decompress)
    for path, about in sorted(((path, path.stat()) for path in folder.glob("*-cache")), key=lambda e: -e[1].st_atime):
        total += about.st_size
        try:
            is_kept = total <= MOST_COMPILED_BYTES and (about.st_mtime < checked or unpack(path.read_bytes()))
        except Exception:  # Each library for compression has errors of its own.
            is_kept = False
        if not is_kept:
            path.unlink(missing_ok=True)


def release_freed_memory() -> None:
    """After loading or compiling, whose scratch space `configure_process` would otherwise keep for good."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
