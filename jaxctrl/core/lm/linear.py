"""Frozen linear maps, laid out as each backend likes its products.

On the CPU a product with a few rows is fastest as `weight @ columns`, with the columns padded to whole vector
registers. So models keep their activations as columns. Slicing a weight from a stack would copy it, so each
layer keeps its own array. Where the layers are scanned, a `switch` picks the product.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxctrl.core import platform
from jaxctrl.core.lm.transposes import with_transpose
from jaxctrl.core.numerics import einsum, round_up

_REGISTER_FLOATS = 8
_MOST_UNPADDED_COLUMNS = 4
_TRANSPOSE_STRIP = 16
_ALIGNMENT = 64
_EVEN_OUTPUTS = 1024


def to_columns(rows: Float[Array, "*rows features"]) -> Float[Array, "features columns"]:
    """Lays activations out as the columns of one matrix."""
    count = math.prod(rows.shape[:-1])
    padded = round_up(count, _REGISTER_FLOATS) if platform.on_cpu() and count > _MOST_UNPADDED_COLUMNS else count
    return jnp.pad(rows.reshape(count, -1), ((0, padded - count), (0, 0))).T


def to_rows(columns: Float[Array, "features columns"], shape: tuple[int, ...]) -> Float[Array, "*rows features"]:
    """Undoes `to_columns`, given the leading shape that went in."""
    return columns.T[: math.prod(shape)].reshape(*shape, -1)


class Layout(NamedTuple):
    """How matrices are kept.

    Attributes:
        dtype: Their type.
        sharding: Its one mesh axis splits each of them.
    """

    dtype: DTypeLike = jnp.float32
    sharding: NamedSharding | None = None


class Source(NamedTuple):
    """The PyTorch modules that a map joins, and their numbers of outputs. `order` rearranges those, as int32."""

    modules: tuple[str, ...]
    outputs: tuple[int, ...]
    order: bytes | None = None


class LowRank(NamedTuple):
    """An adapter's factors. Each layer's weight gains `up @ down` (Hu et al. 2021)."""

    down: Float[Array, "*layers rank inputs"]
    up: Float[Array, "*layers outputs rank"]


class Linear(struct.PyTreeNode):
    """One map, or the maps of all layers. `source` is then the first's.

    Attributes:
        layer: The one that applies, if `of_layer` left all their weights in place.
        padding: So many of the weight's last rows are zeros, and no outputs.
    """

    weight: Any
    transposed: Any
    bias: Float[Array, "*layers outputs"] | None
    layer: Int[Array, ""] | None = None
    change: LowRank | None = None
    source: Source | None = struct.field(pytree_node=False, default=None)
    is_plain: bool = struct.field(pytree_node=False, default=False)
    padding: int = struct.field(pytree_node=False, default=0)

    @classmethod
    def create(
        cls,
        weight: Float[np.ndarray, "outputs inputs"],
        bias: Float[np.ndarray, "outputs"] | None,
        layout: Layout,
        source: Source | None = None,
    ) -> Self:
        """Lays the arrays out on the host, ready for `placed`."""
        return cls(
            weight=_row_major(weight, layout.dtype),
            transposed=None,
            bias=None if bias is None else _row_major(bias[None], jnp.float32)[0],
            source=source,
        )

    @classmethod
    def stacked(cls, layers: Sequence[Any]) -> Self:
        """Joins the maps of several layers into one, with a first axis for them."""
        weights, biases = zip(*((each.weight, each.bias) for each in layers), strict=True)
        return cls(
            weight=weights,
            transposed=None,
            bias=None if biases[0] is None else np.stack(biases),  # type: ignore[arg-type]
            source=layers[0].source,
        )

    def of_layer(self, layer: int | Int[Array, ""]) -> Self:
        """Returns one layer's map. If the layer is traced, the map keeps all the weights, and picks as it runs."""
        bias, change = jax.tree.map(lambda array: array[layer], (self.bias, self.change))
        if isinstance(layer, int):
            return self.replace(weight=self.weight[layer], transposed=None, bias=bias, change=change)
        return self.replace(layer=layer, bias=bias, change=change)

    def evened(self) -> Self:
        """Pads a vocabulary's map for an accelerator, which would otherwise copy it to pad it in each gradient."""
        padding = -len(self.weight) % _EVEN_OUTPUTS
        if platform.on_cpu() or not padding:
            return self
        return self.replace(weight=np.pad(self.weight, ((0, padding), (0, 0))), padding=padding)

    @property
    def outputs(self) -> int:
        """How many one map has."""
        return self.weight.shape[0] - self.padding

    def placed(self, sharding: NamedSharding | None) -> Self:
        """Sends each device its own part alone."""

        def split(matrix: np.ndarray) -> Array:
            if sharding is None:
                return on_devices(matrix, None)
            axis = sharding.spec[0]
            return on_devices(
                matrix, sharding, PartitionSpec(*split_axes(matrix.shape, axis, sharding.mesh.shape[axis]))
            )

        return self.replace(weight=jax.tree.map(split, self.weight), bias=on_devices(self.bias, sharding))

    def with_transposed(self) -> Self:
        """Adds a transposed copy of the weight, which makes gradients faster on a CPU."""

        def transposed(matrix: Array) -> Array:
            return on_devices(_row_major(np.asarray(matrix).T, matrix.dtype), None)

        return self.replace(transposed=jax.tree.map(transposed, self.weight))

    def __call__(self, inputs: Float[Array, "inputs columns"]) -> Float[Array, "outputs columns"]:
        outputs = (_forwards if self.is_plain else _product)((self.weight, self.transposed, self.layer), inputs)
        if self.padding:
            outputs = outputs[: -self.padding]
        if self.change is not None:
            outputs += _by_columns(self.change.up, _by_columns(self.change.down, inputs))
        return outputs if self.bias is None else outputs + self.bias[:, None]

    def rows(self, indices: Int[Array, "*indices"]) -> Float[Array, "*indices inputs"]:
        return platform.moving(lambda weight: jnp.take(weight, indices, axis=0), self.weight).astype(jnp.float32)

    def backwards(self, outputs: Float[Array, "outputs columns"]) -> Float[Array, "inputs columns"]:
        """Applies the transposed weight, without the bias."""
        product = _backwards if self.is_plain else _transposed_product
        if self.padding:
            outputs = jnp.pad(outputs, ((0, self.padding), (0, 0)))
        return product((self.weight, self.transposed, self.layer), outputs)


def split_axes(shape: tuple[int, ...], axis: str, parts: int) -> tuple[str | None, str | None]:
    """Says how a matrix lies over a mesh axis: by its outputs, or if those do not divide, by its inputs."""
    outputs, inputs = shape
    if outputs % parts == 0:
        return axis, None
    return None, axis if inputs % parts == 0 else None


def with_plain_products(tree: Any) -> Any:
    """Drops the maps' hand-written gradients, which rule out forward mode, and their transposed copies."""

    def plain(part: Any) -> Any:
        return part.replace(is_plain=True, transposed=None) if isinstance(part, Linear) else part

    return jax.tree.map(plain, tree, is_leaf=lambda part: isinstance(part, Linear))


def on_devices(array: Any, sharding: NamedSharding | None, spec: PartitionSpec | None = None) -> Any:
    """Places an array. Without a `spec`, every device of the sharding's mesh gets a copy."""
    if array is None or sharding is None:
        return jax.device_put(array, may_alias=True)
    return jax.make_array_from_callback(array.shape, sharding.update(spec=spec or PartitionSpec()), array.__getitem__)


def _row_major(matrix: np.ndarray, dtype: DTypeLike) -> Any:
    """Copies to an aligned address, from where a CPU device takes the array over without a second copy."""
    size = matrix.size * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    result = buffer[-buffer.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(matrix.shape)
    # NumPy transposes several times faster in strips that fit the processor's cache.
    strip = matrix.shape[1] if matrix.flags.c_contiguous else _TRANSPOSE_STRIP
    for start in range(0, matrix.shape[1], strip):
        result[:, start : start + strip] = matrix[:, start : start + strip]
    return result


Product = Callable[[Array, Array], Array]


def _by_columns(weight: Array, columns: Array) -> Array:
    return einsum("oi,i...->o...", weight, columns)


def _by_rows(weight: Array, rows: Array) -> Array:
    return einsum("...o,oi->...i", rows, weight)


def _by_sums(weight: Array, vector: Array) -> Array:
    return (weight.astype(vector.dtype) * vector[None]).sum(axis=1)


# The inner jit lets JAX trace the branches once for all passes.
@functools.partial(jax.jit, static_argnames=("product", "on_cpu"))
def _of_layer(product: Product, weights: Any, layer: Array | None, activations: Array, on_cpu: bool) -> Array:
    # The barriers stop XLA from folding a neighbouring transpose into the product.
    barrier: Any = jax.lax.optimization_barrier if on_cpu else lambda array: array
    if isinstance(weights, tuple):
        branches = [functools.partial(product, weight) for weight in weights]
        return barrier(jax.lax.switch(layer, branches, barrier(activations)))
    return barrier(product(weights, barrier(activations)))


def _times(weights: Any, layer: Array | None, columns: Array, transpose: bool = False) -> Array:
    dtype = jax.tree.leaves(weights)[0].dtype
    on_cpu = platform.on_cpu()
    activations = columns[:, 0] if columns.shape[1] == 1 else columns
    if transpose:
        outputs = _of_layer(_by_rows, weights, layer, activations.T.astype(dtype), on_cpu).T
    elif on_cpu and activations.ndim == 1 and dtype != jnp.float32:
        # XLA's kernel for a narrow type and one column is 40 times slower than this.
        outputs = _of_layer(_by_sums, weights, layer, activations, on_cpu)
    else:
        outputs = _of_layer(_by_columns, weights, layer, activations.astype(dtype), on_cpu)
    return outputs.reshape(-1, columns.shape[1])


def _forwards(constants: Any, inputs: Array) -> Array:
    weight, _, layer = constants
    return _times(weight, layer, inputs)


def _backwards(constants: Any, outputs: Array) -> Array:
    weight, transposed, layer = constants
    return _times(weight, layer, outputs, transpose=True) if transposed is None else _times(transposed, layer, outputs)


_product = with_transpose(_forwards, _backwards, _forwards)
_transposed_product = with_transpose(_backwards, _forwards, lambda own, x: _backwards((own[0], None, own[2]), x))
