"""Arguments that name files, and that take one thing or several."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

Sources = str | Path | Sequence[str | Path]


def listed(given: Any) -> list[Any]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in (given if is_several else [given])]


def exists(name: str) -> bool:
    """Unlike `Path.exists`, takes text that is too long to be a file's name."""
    return os.path.exists(name)  # noqa: PTH110


def split_label(spec: str) -> tuple[str, str | None]:
    """Reads `SOURCE[:LABEL]`. A file whose name has a colon is a source."""
    source, _, label = spec.rpartition(":")
    return (spec, None) if not source or exists(spec) else (source, label or None)
