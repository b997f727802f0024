"""Tells which code made an entry, so that no other code reads it."""

import functools
import hashlib
import importlib.metadata
import sys
from pathlib import Path

import jaxctrl

_PACKAGE = Path(jaxctrl.__file__).parent
_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "optax", "tokenizers", "transformers")


def edition(sources: tuple[str, ...]) -> str | None:
    """Hashes the source files that match these patterns, and the libraries' versions.

    Returns None if one of the files has changed since jaxctrl was imported, since the code that runs is then unknown.
    """
    try:
        hashed = _hashed(sources)
        is_unchanged = all(path.stat().st_ctime_ns < jaxctrl._IMPORTED_AT for path in _files(sources))
    except OSError:
        return None
    return hashed if is_unchanged else None


@functools.cache
def _files(sources: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in sources for path in _PACKAGE.glob(pattern))


@functools.cache
def _hashed(sources: tuple[str, ...]) -> str:
    total = hashlib.sha256()
    for path in _files(sources):
        total.update(path.read_bytes())
    return " ".join([total.hexdigest(), sys.version, *map(_version, _LIBRARIES)])


def _version(library: str) -> str:
    """Prefers the version that is loaded, which an upgrade may since have replaced on disk."""
    return getattr(sys.modules.get(library), "__version__", None) or importlib.metadata.version(library)
