"""Compiled functions, of which a process keeps a bounded number."""

import functools
import os
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

import jax
from jaxtyping import PyTree

from jaxctrl.runtime.memo import Memo
from jaxctrl.runtime.warm_start import StoredProgram
from jaxctrl.settings import Values

Result = TypeVar("Result")

_LEVEL = "xla_backend_optimization_level"
_QUICK: Values = {_LEVEL: 1, "xla_llvm_disable_expensive_passes": True}
"""On the CPU, LLVM's further passes take 60% longer, and the code is no faster."""

if jax.__version_info__ < (0, 11):  # The older emitters compile a quarter faster, but XLA is retiring them.
    _QUICK["xla_cpu_use_fusion_emitters"] = False

MOST_KEPT = 96
"""On a CPU a program maps up to several hundred regions of memory, and Linux allows a process 65,530."""

_SETTINGS = ("jax_default_matmul_precision", "jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")

_AT_WORK = threading.Semaphore(2)
"""So many programs are traced or compiled at once."""

_kept = Memo(MOST_KEPT)


class Program(Generic[Result]):
    """Like `jax.jit(function)`, whose keyword arguments are static. The least recently used code is freed.

    The arguments that `donate` numbers give up their memory, if the results have a use for it.
    """

    def __init__(self, function: Callable[..., Result], donate: tuple[int, ...] = ()) -> None:
        self.function = function
        self.donate = donate

    def __call__(self, *arguments: PyTree, **static: Hashable) -> Result:
        return self.traced(*arguments, **static).compile()(*arguments)

    def traced(self, *arguments: PyTree, **static: Hashable) -> "Traced":
        """Returns the program for these arguments, which may be shapes."""
        shapes = (signature(arguments), *static.items(), *(getattr(jax.config, name) for name in _SETTINGS))
        return _kept.get((self.function, shapes), lambda: self._loaded_or_lowered(shapes, arguments, static))

    def _loaded_or_lowered(
        self, shapes: tuple[Hashable, ...], arguments: tuple[PyTree, ...], static: Mapping[str, Hashable]
    ) -> "Traced":
        stored = StoredProgram.of(self.function, *shapes)
        if stored and (compiled := stored.load(arguments)):
            return Traced(compiled, stored)

        # JAX keeps what it makes for as long as the function lives, so each program has a function of its own.
        def function(*arguments: PyTree) -> Result:
            return self.function(*arguments, **static)

        function.__name__ = stored.named(self.function.__name__) if stored else self.function.__name__
        with _AT_WORK:
            results = jax.eval_shape(function, *arguments)
            donated = [place for place in self.donate if _shapes(arguments[place]) <= _shapes(results)]
            return Traced(jax.jit(function, donate_argnums=donated).lower(*arguments), stored)


class Traced:
    """A program for some shapes. `results` has the shapes that it returns."""

    def __init__(self, code: jax.stages.Lowered | jax.stages.Compiled, stored: StoredProgram | None) -> None:
        self.results = code.out_info
        self._code = code
        self._stored = stored
        self._lock = threading.Lock()

    def compile(self) -> jax.stages.Compiled:
        """Compiles the program, once."""
        with self._lock:
            if isinstance(self._code, jax.stages.Lowered):
                is_ours_to_set = jax.default_backend() == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", "")
                compile_it = functools.partial(self._code.compile, _QUICK if is_ours_to_set else None)
                with _AT_WORK:
                    self._code = self._stored.compile(compile_it) if self._stored else compile_it()
            return self._code

    def working_bytes(self) -> int:
        """Returns what XLA says that it takes on one device, beside its arguments."""
        analysis = self.compile().memory_analysis()
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0


def _shapes(tree: PyTree) -> set[Hashable]:
    return {(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)}


def signature(tree: PyTree) -> Hashable:
    """Returns all that compiled code depends on in its arguments."""

    def of_leaf(leaf: PyTree) -> Hashable:
        if not hasattr(leaf, "shape"):
            return type(leaf).__name__
        sharding = getattr(leaf, "sharding", None)
        return leaf.shape, leaf.dtype, sharding if sharding and sharding.num_devices > 1 else None

    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(of_leaf, leaves))
