"""Writes that leave either the old file or the whole new one."""

import os
from pathlib import Path

from jaxctrl.errors import require

PARTIAL = ".partial"


def require_new(path: Path) -> None:
    """Checks, before long work, that its result can be written and will overwrite nothing."""
    require(not path.exists(), f"{path} exists already. Remove it, or choose another name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    require(folder.is_dir() and os.access(folder, os.W_OK), f"Cannot write in {folder}. Choose another folder.")


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file so that a kill leaves the old one or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
