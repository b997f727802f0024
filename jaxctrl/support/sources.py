"""Arguments that take one name or path, or several."""

from collections.abc import Sequence
from pathlib import Path

Sources = str | Path | Sequence[str | Path]


def listed(sources: Sources) -> list[str]:
    return [str(sources)] if isinstance(sources, str | Path) else [str(source) for source in sources]
