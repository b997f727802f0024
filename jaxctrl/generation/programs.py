"""The compiled code that a batch runs."""

import functools
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.loop import DecodeState, Prompts, Steps
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method
from jaxctrl.support import devices

_LEVEL = "xla_backend_optimization_level"
_QUICK = {_LEVEL: 1, "xla_llvm_disable_expensive_passes": True}


class Rows(NamedTuple):
    """For each row: its prompt's place in the batch, and the two indices that decide its draws."""

    prompt: Int[ArrayLike, "rows"]
    prompt_index: Int[ArrayLike, "rows"]
    draw: Int[ArrayLike, "rows"]


@functools.partial(jax.jit, static_argnames=("capacity", "mesh"))
def start(
    model: LanguageModel, method: Method, prompts: Prompts, rows: Rows, seed: int, *, capacity: int, mesh: Mesh
) -> DecodeState:
    keys = loop.sample_keys(seed, rows.prompt_index, rows.draw)
    prompts = devices.split_rows(prompts, mesh) if len(prompts.tokens) > 1 else prompts
    state = loop.decode_start(model, method, prompts, keys, capacity=capacity, prompt_of_row=jnp.asarray(rows.prompt))
    return devices.split_rows(state, mesh)


@functools.partial(jax.jit, static_argnames="mesh", donate_argnames="state")
def step(
    model: LanguageModel, method: Method, sampler: Sampler, state: DecodeState, *, mesh: Mesh
) -> tuple[DecodeState, Steps]:
    state, steps = loop.decode_steps(model, method, sampler, state, count=1)
    return devices.split_rows(state, mesh), devices.gather(steps, mesh)


@functools.partial(jax.jit, static_argnames="mesh")
def score(
    model: LanguageModel, attribute: Attribute, prompts: Prompts, tokens: Array, lengths: Array, *, mesh: Mesh
) -> Float[Array, "rows"]:
    return devices.gather(loop.score(model, attribute, *devices.split_rows((prompts, tokens, lengths), mesh)), mesh)


def compiled(function: Any, *arguments: Any, **static: Any) -> Any:
    """JAX remembers the result. On the CPU, LLVM's further passes take 60% longer, and the code is no faster."""
    is_ours_to_set = platform.on_cpu() and _LEVEL not in os.environ.get("XLA_FLAGS", "")
    return function.lower(*arguments, **static).compile(_QUICK if is_ours_to_set else None)


def working_bytes(program: Any) -> int:
    """What XLA says that a program takes on one device, beside its arguments."""
    analysis = program.memory_analysis()
    return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0
