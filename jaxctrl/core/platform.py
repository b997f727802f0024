"""What differs between XLA's CPU backend and an accelerator's.

A CPU gains by skipping work. An accelerator loses by it: for each branch, and each turn of a loop of unknown length,
it waits until the host has read the condition.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

Result = TypeVar("Result")

_EVEN = 32
_MOST_UNROLLED = 48


def on_cpu() -> bool:
    """Tells whether the CPU's layouts apply. It is read when a model is made, and when it is traced."""
    return jax.default_backend() == "cpu"


def with_shortcut(is_needed: Bool[Array, ""], compute: Callable[[], Result], shortcut: Callable[[], Result]) -> Result:
    """Calls `compute`. Where that is not needed, a CPU takes the `shortcut`, which must then serve as well."""
    return jax.lax.cond(is_needed, compute, shortcut) if on_cpu() else compute()


def turns(needed: Int[Array, ""], most: int) -> Int[Array, ""] | int:
    """Returns how often to run a loop whose further turns do no harm."""
    return needed if on_cpu() else most


def evened(array: Array, axis: int) -> Array:
    """Pads with zeros an axis that a product sums over. An accelerator would do so itself, at each turn of a loop."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, 0 if on_cpu() else -array.shape[axis] % _EVEN)
    return jnp.pad(array, padding)


def moving(move: Callable[..., Array], *arrays: Array) -> Array:
    """Calls a function that only moves numbers. A CPU would first widen a whole bfloat16 array, but not integers."""
    if not on_cpu() or arrays[0].dtype != jnp.bfloat16:
        return move(*arrays)
    bits = (jax.lax.bitcast_convert_type(array, jnp.uint16) for array in arrays)
    return jax.lax.bitcast_convert_type(move(*bits), jnp.bfloat16)


def short_scan(step: Callable[..., PyTree], first: PyTree, inputs: PyTree, reverse: bool = False) -> PyTree:
    """Scans a step of few kernels. An accelerator unrolls a short loop, whose bookkeeping would double them."""
    length = len(jax.tree.leaves(inputs)[0])
    return jax.lax.scan(step, first, inputs, reverse=reverse, unroll=not on_cpu() and length <= _MOST_UNROLLED)
