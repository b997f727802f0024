"""Compiled programs on disk. Unlike JAX's own cache, this one is read without tracing."""

import contextlib
import dataclasses
import functools
import math
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxctrl.runtime.warm_start.disk_cache import DiskCache

_LAPACK = b"lapack_"
"""JAX loads that library only as it lowers a call to it, so a stored program that makes one would crash."""

_CACHE = DiskCache("programs", 2**30)
_PLAIN = (str, bytes, int, float, type(None), np.dtype, Mesh)


class _NotOursError(Exception):
    """Its code could change without our source's doing so."""


class StoredProgram(NamedTuple):
    """The place of one program on disk. `key` has all that it depends on beside our source."""

    key: str

    @classmethod
    def of(cls, function: Callable[..., object], *shapes: object) -> Self | None:
        """Returns None if the warm start is off, a user's code is in the program, or several devices are."""
        is_ours = function.__module__.startswith("jaxctrl.") and "<" not in function.__qualname__  # Not a closure.
        if jax.device_count() > 1 or not is_ours or not _CACHE.folder():
            return None
        try:
            return cls(
                " ".join([function.__module__, function.__qualname__, _described(shapes), _settings(), _machine()])
            )
        except _NotOursError:
            return None

    @staticmethod
    def named(name: str) -> str:
        """Renames a function, so that JAX's cache never supplies it. Saved from there, it would lack its kernels."""
        return f"{name}_stored"

    def load(self, arguments: tuple[PyTree, ...]) -> jax.stages.Compiled | None:
        """Returns the program, or None. One that fails to load is dropped."""
        if not (found := _CACHE.get(self.key)):
            return None
        try:
            serialised, results = found
            return serialize_executable.deserialize_and_load(serialised, jax.tree.structure((arguments, {})), results)
        except Exception:  # XLA and pickle may raise anything.
            _CACHE.drop(self.key)
            return None

    def compile(self, compile_it: Callable[[], jax.stages.Compiled]) -> jax.stages.Compiled:
        """Compiles the program, and stores it if it can."""
        try:
            from jax._src.config import persistent_cache_min_compile_time_secs
        except ImportError:
            return compile_it()
        with persistent_cache_min_compile_time_secs(math.inf):
            compiled = compile_it()
        with contextlib.suppress(Exception):  # Not every backend or program can be serialised.
            serialised, _, results = serialize_executable.serialize(compiled)
            if _LAPACK not in serialised:
                _CACHE.put(self.key, (serialised, results))
        return compiled


def _described(value: object) -> str:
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
    """Describes JAX's settings. Where it keeps its own cache changes no code."""
    values = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    return f"{sorted(values.items())} {os.environ.get('XLA_FLAGS')}"


@functools.cache
def _machine() -> str:
    device = jax.devices()[0]
    about = Path("/proc/cpuinfo")
    lines = about.read_text().partition("\n\n")[0].splitlines() if about.exists() else [platform.node()]
    processor = [line for line in lines if not line.lower().startswith(("cpu mhz", "bogomips"))]
    return f"{device.device_kind} {device.client.platform_version} {platform.machine()} {processor}"
