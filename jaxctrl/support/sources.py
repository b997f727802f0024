"""Arguments that take one thing or several."""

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
