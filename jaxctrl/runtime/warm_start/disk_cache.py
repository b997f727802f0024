"""What is slow to make and safe to delete, kept on disk between processes."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import mmap
import os
import pickle
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.io.downloads import cache_folder

logger = logging.getLogger(__name__)

_ALIGNMENT = 64
_HEADER = struct.Struct("<32sQQ8x8x")
"""The stamp's hash, the sum of all that follows, and the size of the index."""

_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "optax", "tokenizers", "transformers")
_ABANDONED_AFTER_SECONDS = 3600

is_open = False
"""Until `configure_process` sets it, nothing is read or written."""


class Shelf(NamedTuple):
    """A folder of the cache. Past `most_bytes`, the least recently used entries go.

    An entry is a pickle, so the folder is used only if nobody else can write to it. Its arrays are mapped into memory
    at aligned addresses. It is passed over if it is damaged, or was made with another `stamp` or by other code.
    """

    name: str
    most_bytes: int

    def get(self, key: str, stamp: str = "") -> Any:
        """The value, or None."""
        if not (folder := self.folder()):
            return None
        try:
            with (path := folder / _hash(key).hex()).open("rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            stamped, total, index_size = _HEADER.unpack_from(data)
            body = data[_ALIGNMENT:]
            if stamped != _hash(stamp + _edition()) or total != _checksum([body]):
                return None
            os.utime(path)
            pickled, sizes = pickle.loads(body[:index_size])
            starts = np.cumsum([_padded(size) for size in (index_size, *sizes)])
            return pickle.loads(
                pickled, buffers=[body[at : at + size] for at, size in zip(starts, sizes, strict=False)]
            )
        except (OSError, ValueError, struct.error, pickle.UnpicklingError, EOFError):
            return None

    def put(self, key: str, value: Any, stamp: str = "") -> None:
        """Does nothing where there is no room."""
        if not (folder := self.folder()):
            return
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        parts = [memoryview(pickle.dumps((pickled, list(map(len, arrays))))), *arrays]
        if (size := sum(map(len, parts))) > self.most_bytes:
            return
        with contextlib.suppress(OSError):
            self._tidy(folder, self.most_bytes - size)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                with (partial := Path(scratch, "entry")).open("wb") as file:
                    header = _HEADER.pack(_hash(stamp + _edition()), _checksum(parts), len(parts[0]))
                    for part in (memoryview(header), *parts):
                        file.write(part)
                        file.write(bytes(_padded(len(part)) - len(part)))
                partial.replace(folder / _hash(key).hex())

    def folder(self) -> Path | None:
        """None if it may not be used."""
        if not is_open or os.name != "posix":
            return None
        folder = cache_folder() / self.name
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            shared = next((each for each in (folder.resolve(), *folder.resolve().parents) if _is_shared(each)), None)
            if shared or folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                _warn_of(shared or folder)
                return None
        except OSError:
            return None
        return folder.resolve()

    def _tidy(self, folder: Path, room: int) -> None:
        entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime)
        for about, path in entries:
            if stat.S_ISREG(about.st_mode):
                if (room := room - about.st_size) < 0:
                    path.unlink(missing_ok=True)
            elif time.time() - about.st_mtime > _ABANDONED_AFTER_SECONDS:  # Its writer was killed.
                (path / "entry").unlink(missing_ok=True)
                path.rmdir()


def _is_shared(folder: Path) -> bool:
    """Whether another user could put something else in the place of what it holds."""
    about = folder.stat()
    others = stat.S_IWOTH | stat.S_IWGRP * (not _is_own_group(about.st_gid))
    is_writable = about.st_mode & others and not about.st_mode & stat.S_ISVTX
    return about.st_uid not in (0, os.geteuid()) or bool(is_writable)


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of one, and let it write to all that the user makes."""
    import grp  # Windows has neither.
    import pwd

    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(number)
        return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
    return False


@functools.cache
def _warn_of(folder: Path) -> None:
    logger.warning("Others can write to %s, so starts are slower. Set JAXCTRL_CACHE to a folder of your own.", folder)


@functools.cache
def _edition() -> str:
    """Changes with our source and with the libraries."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        source.update(path.read_bytes())
    return " ".join([source.hexdigest(), sys.version, *map(importlib.metadata.version, _LIBRARIES)])


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _checksum(parts: Sequence[memoryview]) -> int:
    """A plain sum, since a hash of a model's weights would take longer than all else before its first token."""
    total = 0
    for part in parts:
        words = len(part) // 8
        total += int(np.frombuffer(part, "<u8", words).sum()) + int.from_bytes(part[8 * words :], "little")
    return total % 2**64
