"""A frozen linear map, and the only place that knows how XLA's CPU backend likes its products.

On the CPU a product with a few rows is fastest as `weight @ columns`, with the columns padded to whole
vector registers, and ten times slower if the weight has to be transposed first. So models keep their
activations as columns, and on the CPU alone a transposed copy of each weight serves the backward pass.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctrl.core.numerics import einsum, round_up

_REGISTER_FLOATS = 16
_MOST_UNPADDED_COLUMNS = 4
_TRANSPOSE_STRIP = 16
_ALIGNMENT = 64


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def to_columns(rows: Float[Array, "*rows features"]) -> Float[Array, "features columns"]:
    count = math.prod(rows.shape[:-1])
    padded = round_up(count, _REGISTER_FLOATS) if _on_cpu() and count > _MOST_UNPADDED_COLUMNS else count
    return jnp.pad(rows.reshape(count, -1), ((0, padded - count), (0, 0))).T


def to_rows(columns: Float[Array, "features columns"], shape: tuple[int, ...]) -> Float[Array, "*rows features"]:
    """Undoes `to_columns`, given the leading shape that went in."""
    return columns.T[: math.prod(shape)].reshape(*shape, -1)


def as_matrix(queries: Float[Array, "rows heads group width"]) -> Float[Array, "rows heads padded width"]:
    """On the CPU, XLA compiles a kernel for every product with a lone vector, but calls a library for two."""
    return jnp.pad(queries, ((0, 0), (0, 0), (0, int(_on_cpu() and queries.shape[2] == 1)), (0, 0)))


def settled(stream: Array) -> Array:
    """Stops XLA's CPU backend from adding up the whole residual stream's gradient anew in every layer."""
    return jax.lax.optimization_barrier(stream) if _on_cpu() else stream


class Linear(struct.PyTreeNode):
    weight: Float[Array, "outputs inputs"]
    transposed: Float[Array, "inputs outputs"] | None
    bias: Float[Array, "outputs"] | None

    @classmethod
    def create(
        cls,
        weight: Float[np.ndarray, "outputs inputs"],
        bias: Float[np.ndarray, "outputs"] | None = None,
        dtype: DTypeLike = jnp.float32,
    ) -> Self:
        """Lays the arrays out on the host, ready for `jax.device_put`."""
        return cls(
            weight=_row_major(weight, dtype),
            transposed=_row_major(weight.T, dtype) if _on_cpu() else None,
            bias=None if bias is None else _row_major(bias[None], jnp.float32)[0],
        )

    def __call__(self, inputs: Float[Array, "inputs columns"]) -> Float[Array, "outputs columns"]:
        if self.transposed is None:
            outputs = einsum("oi,ic->oc", self.weight, inputs.astype(self.weight.dtype))
        else:
            outputs = _cpu_product(self.weight, self.transposed, inputs)
        return outputs if self.bias is None else outputs + self.bias[:, None]

    def backwards(self, outputs: Float[Array, "outputs columns"]) -> Float[Array, "inputs columns"]:
        """Applies the transposed weight, without the bias."""
        if self.transposed is None:
            return einsum("oi,oc->ic", self.weight, outputs.astype(self.weight.dtype))
        return _cpu_product(self.transposed, self.weight, outputs)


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


@jax.custom_vjp
def _cpu_product(weight: Array, transposed: Array, inputs: Array) -> Array:
    # The barriers stop XLA from folding a neighbouring transpose into the product.
    inputs = jax.lax.optimization_barrier(inputs.astype(weight.dtype))
    return jax.lax.optimization_barrier(einsum("oi,ic->oc", weight, inputs))


def _cpu_product_forward(weight: Array, transposed: Array, inputs: Array) -> tuple[Array, tuple[Array, ...]]:
    return _cpu_product(weight, transposed, inputs), (weight, transposed, inputs)


def _cpu_product_backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, None, Array]:
    weight, transposed, inputs = saved
    weight_gradient = einsum("oc,ic->oi", cotangent, inputs).astype(weight.dtype)
    return weight_gradient, None, _cpu_product(transposed, weight, cotangent)


_cpu_product.defvjp(_cpu_product_forward, _cpu_product_backward)
