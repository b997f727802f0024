"""Compiling a function for a job."""

import os
from collections.abc import Callable
from typing import Any

import jax

_LEVEL = "xla_backend_optimization_level"
_QUICK: dict[str, Any] = {_LEVEL: 1, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # The older emitters compile a quarter faster, but XLA is retiring them.
    _QUICK["xla_cpu_use_fusion_emitters"] = False


def compiled(code: jax.stages.Lowered) -> Any:
    """JAX remembers the result. On the CPU, LLVM's further passes take 60% longer, and the code is no faster."""
    is_ours_to_set = jax.default_backend() == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", "")
    return code.compile(_QUICK if is_ours_to_set else None)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` by way of `compiled`, for a function that is called a few times and has no static argument."""
    jitted = jax.jit(function)
    return lambda *arguments: compiled(jitted.lower(*arguments))(*arguments)


def working_bytes(program: Any) -> int:
    """What XLA says that a program takes on one device, beside its arguments."""
    analysis = program.memory_analysis()
    return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0
