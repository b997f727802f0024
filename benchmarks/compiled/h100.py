"""Devices that can only compile. They need JAX's CUDA plugin on the path, and no card or driver."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

BYTES_A_SECOND = 3_352_320_000_000
MEMORY_BYTES = 84_942_979_072

_DESCRIPTION = f"""
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: {MEMORY_BYTES}
  memory_bandwidth: {BYTES_A_SECOND}
  l2_cache_size: 52428800
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0"
}}
platform_name: "CUDA"
device_description_str: "H100"
dnn_version_info {{ major: 9 minor: 10 }}
"""


class Job(NamedTuple):
    """A function and its arguments, which may be shapes. It overwrites those at the places in `donated`."""

    function: Callable[..., PyTree]
    arguments: tuple[PyTree, ...]
    donated: tuple[int, ...] = ()
    cards: int = 1


@contextlib.contextmanager
def accelerator_layout() -> Iterator[None]:
    """Makes and traces models as on an accelerator."""
    with mock.patch("jaxctrl.core.platform.on_cpu", lambda: False):
        yield


@functools.cache
def mesh(cards: int = 1) -> Mesh:
    """Returns so many cards, which hold one copy of the weights between them."""
    jax.devices()  # It registers the plugin.
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_DESCRIPTION, topology=f"1x1x{cards}")
    return Mesh(np.array(topology.devices)[None], ("rows", "weights"))


def compiled(job: Job) -> tuple[jax.stages.Compiled, float]:
    """Returns the program, and the seconds that tracing and compiling it took."""
    cards = mesh(job.cards)

    def on_the_cards(leaf: PyTree) -> jax.ShapeDtypeStruct:
        sharding = getattr(leaf, "sharding", None)
        if not (isinstance(sharding, NamedSharding) and sharding.mesh == cards):
            sharding = NamedSharding(cards, PartitionSpec())
        kind = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type)

    began = time.perf_counter()
    function = jax.jit(job.function, donate_argnums=job.donated)
    program = function.lower(*jax.tree.map(on_the_cards, job.arguments)).compile()
    return program, time.perf_counter() - began
