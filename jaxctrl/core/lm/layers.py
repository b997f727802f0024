"""A model's layers as one block, each of whose parts holds them all, and the loop over them."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxctrl.core import platform
from jaxctrl.core.lm.linear import Linear
from jaxctrl.core.numerics import arange

LOADING_THREADS = 2

LayerFn = Callable[[Array, PyTree, Array, PyTree], tuple[Array, PyTree]]
"""From the stream, and a layer's weights, number and own inputs, to the next stream and the layer's own outputs."""


def map_parts(on_linear: Callable[..., PyTree], on_array: Callable[..., PyTree], *trees: PyTree) -> PyTree:
    def apply(*parts: PyTree) -> PyTree:
        return (on_linear if isinstance(parts[0], Linear) else on_array)(*parts)

    return jax.tree.map(apply, *trees, is_leaf=lambda part: isinstance(part, Linear))


def load_blocks(read_block: Callable[[int], PyTree], depth: int) -> PyTree:
    """Reads every layer into one block, each of whose parts holds them all.

    A block is any pytree of arrays and `Linear` maps.
    """
    with ThreadPoolExecutor(LOADING_THREADS) as pool:
        blocks = pool.map(read_block, range(depth))
        return map_parts(lambda *maps: Linear.stacked(maps), lambda *arrays: np.stack(arrays), *blocks)


def over_layers(run_layer: LayerFn, stream: Array, blocks: PyTree, layers: range, own: PyTree) -> tuple[Array, PyTree]:
    """Runs the layers in turn. The leaves of `own`, and of the outputs, have these layers as their first axis.

    A CPU scans them, so that one is compiled. An accelerator unrolls them: in a loop it would copy each weight out of
    a stack, or wait for the host to pick it.
    """

    def block_at(layer: int | Array) -> PyTree:
        return map_parts(lambda linear: linear.of_layer(layer), lambda array: array[layer], blocks)

    def turn(stream: Array, of_layer: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        layer, part = of_layer
        return run_layer(stream, block_at(layer), layer, part)

    if platform.on_cpu():
        return jax.lax.scan(turn, stream, (arange(layers.start, layers.stop), own))

    traced_once = jax.jit(run_layer)
    outputs = []
    for place, layer in enumerate(layers):
        part = jax.tree.map(operator.itemgetter(place), own)
        stream, output = traced_once(stream, block_at(layer), np.int32(layer), part)
        outputs.append(output)
    return stream, jax.tree.map(lambda *arrays: jnp.stack(arrays), *outputs)
