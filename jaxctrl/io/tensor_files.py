"""Safetensors files that describe themselves, in JSON under one key of their metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import write_atomically


def metadata_of(path: Path) -> dict[str, str] | None:
    """Returns a file's metadata, or None if it is no safetensors file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except (OSError, safetensors.SafetensorError):
        return None


def write_tensors(path: Path, tensors: Mapping[str, Any], key: str, about: Mapping[str, object]) -> None:
    """Writes tensors, with some JSON under `key`."""
    arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {key: json.dumps(about)}))


def read_tensors(path: Path, key: str, damaged: str) -> tuple[dict[str, Any], str]:
    """Returns the tensors in float32, and the JSON. A number that is not finite is damage too."""
    try:
        tensors = {name: array.astype(np.float32) for name, array in safetensors.numpy.load_file(path).items()}
        text = (metadata_of(path) or {})[key]
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError):
        raise JaxctrlError(damaged) from None
    require(all(np.isfinite(array).all() for array in tensors.values()), damaged)
    return tensors, text
