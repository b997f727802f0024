"""Spreads the rows of a batch over every device of every host."""

import functools
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("rows",))


def is_leader() -> bool:
    """Only the first process prints results and writes files."""
    return jax.process_index() == 0


def wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("jaxctrl")


def from_leader(numbers: Any) -> list[int]:
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.broadcast_one_to_all(np.array(numbers, np.int32)).tolist()


def replicate(tree: Tree) -> Tree:
    """Copies values that every process holds to every device."""
    if jax.device_count() == 1:
        return tree
    sharding = NamedSharding(_mesh(), PartitionSpec())

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.sharding == sharding:
            return leaf
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda _: array)

    return jax.tree.map(place, tree)


def split_rows(tree: Tree) -> Tree:
    """Inside `jit`, shards the first axis of every leaf that has one."""
    return _constrain(tree, PartitionSpec("rows"))


def gather(tree: Tree) -> Tree:
    """Inside `jit`, makes values whole on every device, so that any host can read them."""
    return _constrain(tree, PartitionSpec())


def _constrain(tree: Tree, spec: PartitionSpec) -> Tree:
    if jax.device_count() == 1:
        return tree

    def constrain(leaf: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(leaf, NamedSharding(_mesh(), spec if leaf.ndim else PartitionSpec()))

    return jax.tree.map(constrain, tree)
