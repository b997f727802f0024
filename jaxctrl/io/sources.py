"""Arguments that name files, and that take one thing or several."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

Sources = str | Path | Sequence[str | Path]


def listed(given: object) -> list[Any]:
    """Returns one value or several as a list, with paths as text."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values = cast(Iterable[object], given) if is_several else [given]
    return [os.fspath(value) if isinstance(value, os.PathLike) else value for value in values]


def exists(name: str) -> bool:
    """Tells whether there is such a file. Unlike `Path.exists`, it takes text that is too long to be a name."""
    return os.path.exists(name)  # noqa: PTH110


def split_label(typed: str) -> tuple[str, str | None]:
    """Reads `SOURCE[:LABEL]`. A file whose name has a colon is a source."""
    source, _, label = typed.rpartition(":")
    return (typed, None) if not source or exists(typed) else (source, label or None)


def from_anywhere(name: str) -> str:
    """Returns a folder's absolute path, and a name on the hub as it is."""
    return str(Path(name).absolute()) if Path(name).is_dir() else name


def modified_at(name: str) -> int:
    """Returns when a file in a folder last changed, or 0 for a name on the hub."""
    return max((path.stat().st_mtime_ns for path in Path(name).glob("*")), default=0) if exists(name) else 0
