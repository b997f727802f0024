"""Switches the warm start on, with JAX's own cache for the code that we do not store."""

import contextlib
import zlib
from pathlib import Path

import jax

from jaxctrl.io.cache_folder import private_folder
from jaxctrl.runtime.warm_start import disk_cache

MOST_COMPILED_BYTES = 2**30


def switch_on() -> None:
    """Lets this process read and write the cache folder, as far as that is private."""
    disk_cache.is_on = True
    if jax.config.values["jax_compilation_cache_dir"] or not (folder := private_folder("compiled")):
        return
    with contextlib.suppress(OSError, ImportError):
        _tidy(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _tidy(folder: Path) -> None:
    """Deletes the least recently used code past the cap, and torn entries, which JAX would never replace."""
    stamp = folder / "checked"
    checked_at = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.touch()
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    total = 0
    for about, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
        total += about.st_size
        if total > MOST_COMPILED_BYTES or (about.st_mtime >= checked_at and _is_torn(path)):
            path.unlink(missing_ok=True)


def _is_torn(path: Path) -> bool:
    from jax._src import compilation_cache

    unpack = getattr(compilation_cache, "decompress_executable", zlib.decompress)
    try:
        return not unpack(path.read_bytes())
    except Exception:  # Each library for compression has errors of its own.
        return True
