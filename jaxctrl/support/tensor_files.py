"""Safetensors files that describe themselves, in JSON under one key of their metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxctrl.errors import JaxctrlError
from jaxctrl.support.atomic import write_atomically

_SIZE_BYTES = 8


def is_safetensors(data: bytes) -> bool:
    return data[_SIZE_BYTES : _SIZE_BYTES + 2] == b'{"'


def write_tensors(path: Path, tensors: Mapping[str, Any], key: str, about: Mapping[str, Any]) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {key: json.dumps(about)}))


def parse_tensors(data: bytes, key: str, damaged: str) -> tuple[dict[str, Any], str]:
    """The tensors in float32, and the JSON."""
    try:
        tensors = {name: array.astype(np.float32) for name, array in safetensors.numpy.load(data).items()}
        header = json.loads(data[_SIZE_BYTES:][: int.from_bytes(data[:_SIZE_BYTES], "little")])
        return tensors, header["__metadata__"][key]
    except (ValueError, LookupError, TypeError, safetensors.SafetensorError):
        raise JaxctrlError(damaged) from None
