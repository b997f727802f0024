"""Keeps a second run away from the first one's output."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxctrl.errors import JaxctrlError


@contextlib.contextmanager
def exclusive(lock_file: Path, output: Path) -> Iterator[None]:
    """Holds a lock, which the system frees when its process dies, however it dies."""
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise JaxctrlError(f"Another run is writing to {output}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
