"""Spreads rows, and perhaps weights, over every device of every host."""

import functools
from collections.abc import Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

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


def by_rows(over: Mesh) -> NamedSharding | None:
    """Returns the sharding that `split_rows` leaves an array with."""
    return NamedSharding(over, PartitionSpec("rows" if "rows" in over.shape else None)) if over.size > 1 else None


def split_rows(tree: Tree, over: Mesh | None = None) -> Tree:
    """Shards, inside `jit`, the first axis of every leaf that has one, if the mesh has an axis named rows."""
    over = over or mesh()
    return _constrain(tree, over, PartitionSpec("rows" if "rows" in over.shape else None))


def gather(tree: Tree, over: Mesh | None = None) -> Tree:
    """Makes values whole on every device, inside `jit`, so that any host can read them."""
    return _constrain(tree, over or mesh(), PartitionSpec())


def _constrain(tree: Tree, over: Mesh, spec: PartitionSpec) -> Tree:
    def constrain(leaf: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(leaf, NamedSharding(over, spec if leaf.ndim else PartitionSpec()))

    return tree if over.size == 1 else jax.tree.map(constrain, tree)
