"""Spreads rows, and perhaps weights, over every device of every host."""

import functools
from collections.abc import Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxctrl.core.lm.stacked_cache import Stack
from jaxctrl.errors import require

Tree = TypeVar("Tree")


@functools.cache
def mesh(shards: int = 1) -> Mesh:
    """Returns all devices, in groups of `shards` that hold one copy of the weights between them."""
    count = jax.device_count()
    require(count % shards == 0, f"There are {count} device(s), which do not make groups of {shards}. Lower shards.")
    return Mesh(np.array(jax.devices()).reshape(-1, shards), ("rows", "weights"))


def mesh_of(model: PyTree) -> Mesh:
    """Returns the mesh that a model's weights lie on, or else the usual one."""
    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(model))
    return next((cast(Mesh, each.mesh) for each in shardings if isinstance(each, NamedSharding)), None) or mesh()


def bytes_on_one(tree: PyTree) -> int:
    """Returns what the arrays take on any one device."""
    return sum(
        leaf.addressable_shards[0].data.nbytes if isinstance(leaf, jax.Array) else np.asarray(leaf).nbytes
        for leaf in jax.tree.leaves(tree)
    )


def is_leader() -> bool:
    """Tells whether this is the first process, which alone prints results and writes files."""
    return jax.process_index() == 0


def wait_for_all() -> None:
    """Returns once every process has called it."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("jaxctrl")


def from_leader(numbers: Sequence[int]) -> list[int]:
    """Gives every process the first one's numbers."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.broadcast_one_to_all(np.array(numbers, np.int32)).tolist()


def replicate(tree: Tree, over: Mesh | None = None) -> Tree:
    """Copies values that every process holds to every device. Arrays that lie on the mesh stay as they are."""
    sharding = NamedSharding(over or mesh(), PartitionSpec())

    def place(leaf: PyTree) -> jax.Array:
        if getattr(getattr(leaf, "sharding", None), "mesh", None) == sharding.mesh:
            return leaf
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda _: array)

    return tree if sharding.mesh.size == 1 else jax.tree.map(place, tree)


def placed(tree: Tree, over: Mesh) -> Tree:
    """Replicates values that are used many times, and puts them on a lone device too."""
    return jax.device_put(tree) if over.size == 1 else replicate(tree, over)


def by_rows(tree: PyTree, over: Mesh) -> PyTree:
    """Returns the sharding of each leaf of a batch: its first axis over the rows, and a cache's heads as the weights.

    With whole caches, each step would gather them from the devices that hold their heads' weights.
    """
    rows = "rows" if "rows" in over.shape else None

    def of_leaf(leaf: PyTree) -> NamedSharding:
        return NamedSharding(over, PartitionSpec(rows) if leaf.ndim else PartitionSpec())

    def of_cache(leaf: PyTree) -> NamedSharding:
        if "weights" not in over.shape or leaf.shape[-3] % over.shape["weights"]:
            return of_leaf(leaf)
        return NamedSharding(over, PartitionSpec(rows, *[None] * (leaf.ndim - 4), "weights"))

    def of_part(part: PyTree) -> PyTree:
        return jax.tree.map(of_cache, part) if isinstance(part, Stack) else of_leaf(part)

    return jax.tree.map(of_part, tree, is_leaf=lambda part: isinstance(part, Stack))


def split_rows(tree: Tree, over: Mesh | None = None) -> Tree:
    """Shards a batch, inside `jit`, as `by_rows` says."""
    over = over or mesh()
    return tree if over.size == 1 else jax.lax.with_sharding_constraint(tree, by_rows(tree, over))


def gather(tree: Tree, over: Mesh | None = None) -> Tree:
    """Makes values whole on every device, inside `jit`, so that any host can read them."""
    over = over or mesh()
    return tree if over.size == 1 else jax.lax.with_sharding_constraint(tree, NamedSharding(over, PartitionSpec()))
