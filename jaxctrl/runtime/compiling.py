"""Compiled functions, of which a process keeps a bounded number."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxctrl.runtime.memo import Remembered
from jaxctrl.runtime.warm_start import programs as executables

_LEVEL = "xla_backend_optimization_level"
_QUICK: dict[str, Any] = {_LEVEL: 1, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # The older emitters compile a quarter faster, but XLA is retiring them.
    _QUICK["xla_cpu_use_fusion_emitters"] = False

MOST_KEPT = 96
"""On a CPU a program maps up to several hundred regions of memory, and Linux allows a process 65,530."""

_SETTINGS = ("jax_default_matmul_precision", "jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")

_AT_WORK = threading.Semaphore(2)
"""So many programs are traced or compiled at once."""

_kept = Remembered(MOST_KEPT)


class Program:
    """Like `jax.jit(function)`, whose keyword arguments are static. The least recently used code is freed."""

    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> None:
        self.function = function
        self.donate = donate

    def __call__(self, *arguments: Any, **static: Hashable) -> Any:
        return self.traced(*arguments, **static).compile()(*arguments)

    def traced(self, *arguments: Any, **static: Hashable) -> "Traced":
        """The arguments may be shapes."""
        key: Any = (
            self.function,
            signature(arguments),
            *static.items(),
            *(getattr(jax.config, name) for name in _SETTINGS),
        )

        def made() -> Traced:
            if stored := executables.load(name := executables.name_of(*key), arguments):
                return Traced(stored, name)
            # JAX keeps what it makes for as long as the function lives, so each program has a function of its own.
            own: Any = functools.partial(self.function, **static)
            own.__name__ = self.function.__name__ + executables.SUFFIX * bool(name)
            with _AT_WORK:
                return Traced(jax.jit(own, donate_argnums=self.donate).lower(*arguments), name)

        return _kept.get(key, made)


class Traced:
    """A program for some shapes. `results` has the shapes that it returns."""

    def __init__(self, code: Any, name: str | None) -> None:
        self.results = code.out_info
        self._code = code
        self._name = name
        self._lock = threading.Lock()

    def compile(self) -> Any:
        """Does so once. On the CPU, LLVM's further passes take 60% longer, and the code is no faster."""
        with self._lock:
            if isinstance(self._code, jax.stages.Lowered):
                is_ours_to_set = jax.default_backend() == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", "")
                with _AT_WORK:
                    self._code = executables.compiled(self._name, self._code, _QUICK if is_ours_to_set else None)
            return self._code

    def working_bytes(self) -> int:
        """What XLA says that it takes on one device, beside its arguments."""
        analysis = self.compile().memory_analysis()
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0


def signature(tree: Any) -> Hashable:
    """All that compiled code depends on in its arguments."""

    def of_leaf(leaf: Any) -> Hashable:
        if not hasattr(leaf, "shape"):
            return type(leaf).__name__
        sharding = getattr(leaf, "sharding", None)
        return leaf.shape, leaf.dtype, sharding if sharding and sharding.num_devices > 1 else None

    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(of_leaf, leaves))
