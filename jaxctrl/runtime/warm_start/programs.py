"""Compiled programs on disk. Unlike JAX's own cache, this one is read without tracing."""

import contextlib
import dataclasses
import functools
import math
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import config as jax_config
from jax.experimental import serialize_executable
from jax.sharding import Mesh

from jaxctrl.runtime.warm_start.disk_cache import Shelf

SUFFIX = "_stored"
"""Ends a stored program's name, so that JAX's cache never supplies it. Saved again, it would lack its kernels."""

_LAPACK = b"lapack_"
"""JAX loads that library only as it lowers a call to it, so a stored program that makes one would crash."""

_SHELF = Shelf("programs", 2**30)
_PLAIN = (str, bytes, int, float, type(None), np.dtype, Mesh)


class _NotOursError(Exception):
    """Its code could change without our source's doing so."""


def name_of(function: Callable[..., Any], *parts: Any) -> str | None:
    """All that a program depends on beside our source. None if a user's code is in it, or several devices are."""
    is_ours = function.__module__.startswith("jaxctrl.") and "<" not in function.__qualname__  # Not a closure.
    if jax.device_count() > 1 or not is_ours or not _SHELF.folder():
        return None
    try:
        return " ".join([function.__module__, function.__qualname__, _described(parts), _settings(), _machine()])
    except _NotOursError:
        return None


def load(name: str | None, arguments: Any) -> Any:
    """The program, or None."""
    if not name or not (found := _SHELF.get(name)):
        return None
    return serialize_executable.deserialize_and_load(found[0], jax.tree.structure((arguments, {})), found[1])


def compiled(name: str | None, code: jax.stages.Lowered, options: Any) -> Any:
    """Compiles, and stores the result if it has a name."""
    if not name:
        return code.compile(options)
    with jax_config.persistent_cache_min_compile_time_secs(math.inf):
        result = code.compile(options)
    with contextlib.suppress(ValueError, NotImplementedError):  # Not every backend or program can be serialised.
        serialised, _, results = serialize_executable.serialize(result)
        if _LAPACK not in serialised:
            _SHELF.put(name, (serialised, results))
    return result


def _described(value: Any) -> str:
    if isinstance(value, _PLAIN) or getattr(value, "type", None) is jax.dtypes.prng_key:
        return repr(value)
    if isinstance(value, jax.tree_util.PyTreeDef):
        return _described((value.node_data(), value.children(), value.num_leaves))
    if isinstance(value, type):
        if value.__module__.partition(".")[0] not in ("builtins", "jaxctrl"):
            raise _NotOursError
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, tuple | list):
        return f"{_described(type(value))}({','.join(map(_described, value))})"
    if dataclasses.is_dataclass(value):
        return _described((type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))))
    raise _NotOursError


def _settings() -> str:
    """Where JAX keeps its own cache changes no code."""
    values = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    return f"{sorted(values.items())} {os.environ.get('XLA_FLAGS')}"


@functools.cache
def _machine() -> str:
    device = jax.devices()[0]
    about = Path("/proc/cpuinfo")
    lines = about.read_text().partition("\n\n")[0].splitlines() if about.exists() else [platform.node()]
    processor = [line for line in lines if not line.lower().startswith(("cpu mhz", "bogomips"))]
    return f"{device.device_kind} {device.client.platform_version} {platform.machine()} {processor}"
