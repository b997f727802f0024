"""What is slow to make and safe to delete, kept on disk between processes."""

import contextlib
import hashlib
import mmap
import os
import pickle
import stat
import struct
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.io.cache_folder import private_folder
from jaxctrl.runtime.warm_start.editions import edition

_ALIGNMENT = 64
_HEADER = struct.Struct("<32sQQ8x8x")
"""The stamp's hash, the sum of all that follows, and the size of the index."""

_ABANDONED_AFTER_SECONDS = 3600

is_on = False
"""Until `switch_on` sets it, nothing is read or written."""


class DiskCache(NamedTuple):
    """A folder of pickles, which is used only if nobody else can write to it.

    An entry's arrays are mapped into memory at aligned addresses. It is passed over if it is damaged, or was made with
    another `stamp` or by other code.

    Attributes:
        name: The folder's.
        most_bytes: Past this, the least recently used entries go.
        sources: Patterns for those of our source files that decide what an entry holds.
    """

    name: str
    most_bytes: int
    sources: tuple[str, ...] = ("**/*.py",)

    def get(self, key: str, stamp: str = "") -> Any:
        """Returns the value, or None."""
        folder = self.folder()
        if folder is None or (code := edition(self.sources)) is None:
            return None
        try:
            return _read(folder / _hash(key).hex(), _hash(stamp + code))
        except Exception:  # Unpickling may raise anything.
            return None

    def put(self, key: str, value: object, stamp: str = "") -> None:
        """Stores a value. It does nothing where there is no room."""
        folder = self.folder()
        if folder is None or (code := edition(self.sources)) is None:
            return
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        index = memoryview(pickle.dumps((pickled, list(map(len, arrays)))))
        size = len(index) + sum(map(len, arrays))
        if size <= self.most_bytes:
            with contextlib.suppress(OSError):
                _tidy(folder, self.most_bytes - size)
                _write(folder / _hash(key).hex(), _hash(stamp + code), [index, *arrays])

    def drop(self, key: str) -> None:
        """Deletes an entry."""
        if folder := self.folder():
            with contextlib.suppress(OSError):
                (folder / _hash(key).hex()).unlink()

    def folder(self) -> Path | None:
        """Returns the folder, or None if it may not be used."""
        return private_folder(self.name) if is_on and os.name == "posix" else None


def _read(path: Path, stamp: bytes) -> object:
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    stored_stamp, total, index_size = _HEADER.unpack_from(data)
    body = data[_ALIGNMENT:]
    if stored_stamp != stamp or total != _checksum([body]):
        return None
    os.utime(path)
    pickled, sizes = pickle.loads(body[:index_size])
    starts = np.cumsum([_padded(size) for size in (index_size, *sizes)])
    return pickle.loads(
        pickled, buffers=[body[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    )


def _write(path: Path, stamp: bytes, parts: Sequence[memoryview]) -> None:
    header = memoryview(_HEADER.pack(stamp, _checksum(parts), len(parts[0])))
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, "entry")
        with partial.open("wb") as file:
            for part in (header, *parts):
                file.write(part)
                file.write(bytes(_padded(len(part)) - len(part)))
        partial.replace(path)


def _tidy(folder: Path, room: int) -> None:
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime)
    for about, path in entries:
        if stat.S_ISREG(about.st_mode):
            room -= about.st_size
            if room < 0:
                path.unlink(missing_ok=True)
        elif time.time() - about.st_mtime > _ABANDONED_AFTER_SECONDS:  # Its writer was killed.
            (path / "entry").unlink(missing_ok=True)
            path.rmdir()


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _checksum(parts: Sequence[memoryview]) -> int:
    """Sums the bytes, since a hash of a model's weights would take longer than all else before a token."""
    total = 0
    for part in parts:
        words = len(part) // 8
        total += int(np.frombuffer(part, "<u8", words).sum()) + int.from_bytes(part[8 * words :], "little")
    return total % 2**64
