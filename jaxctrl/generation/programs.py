"""The compiled code that a batch runs."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop, search
from jaxctrl.core.decoding.loop import DecodeState, Prompts, Steps
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.search import Search, SearchState, Turn
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method
from jaxctrl.support import devices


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


@functools.partial(jax.jit, static_argnames=("capacity", "mesh"))
def search_start(
    model: LanguageModel, method: Search, prompts: Prompts, rows: Rows, seed: int, *, capacity: int, mesh: Mesh
) -> SearchState:
    keys = loop.sample_keys(seed, rows.prompt_index, rows.draw)
    prompts = devices.split_rows(prompts, mesh) if len(prompts.tokens) > 1 else prompts
    state = search.search_start(
        model, method, prompts, keys, capacity=capacity, prompt_of_sample=jnp.asarray(rows.prompt)
    )
    return devices.split_rows(state, mesh)


@functools.partial(jax.jit, static_argnames="mesh", donate_argnames="state")
def search_step(
    model: LanguageModel, method: Search, sampler: Sampler, state: SearchState, *, mesh: Mesh
) -> tuple[SearchState, Turn]:
    state, turn = search.search_step(model, method, sampler, state)
    return devices.split_rows(state, mesh), devices.gather(turn, mesh)


@functools.partial(jax.jit, static_argnames="mesh")
def score(
    model: LanguageModel, attribute: Attribute, prompts: Prompts, tokens: Array, lengths: Array, *, mesh: Mesh
) -> Float[Array, "rows"]:
    return devices.gather(loop.score(model, attribute, *devices.split_rows((prompts, tokens, lengths), mesh)), mesh)
