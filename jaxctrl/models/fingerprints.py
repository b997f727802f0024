"""A hash of a model's weights, which is the same in every backend, in bfloat16 and on any devices."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.runtime.compiling import Program

_ODD_MULTIPLIERS = (0x9E3779B1, 0x85EBCA77)


def fingerprint(model: LanguageModel, adapter_digest: str = "") -> str:
    """Its first half covers the norms and biases, and is all that files of format 1 hold. Its second is the rest."""
    vectors = sorted(np.asarray(vector).tobytes() for vector in model.vectors())
    sums = np.sort(np.concatenate([np.ravel(_checksums(matrix)) for matrix in model.matrices()]))
    halves = (b"".join(vectors) + adapter_digest.encode(), sums.astype("<u4").tobytes())
    return "".join(hashlib.sha256(half).hexdigest()[:16] for half in halves)


@Program
def _checksums(matrices: Float[Array, "*layers outputs inputs"]) -> UInt32[Array, "*layers"]:
    """Sums each number's bits, times an odd factor for its place. On the device, that is one pass over the weights."""
    bits = jax.lax.bitcast_convert_type(matrices.astype(jnp.bfloat16), jnp.uint16).astype(jnp.uint32)
    rows, columns = (
        jax.lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - axis) * jnp.uint32(multiplier)
        for axis, multiplier in zip((2, 1), _ODD_MULTIPLIERS, strict=True)
    )
    return jnp.sum(bits * ((rows ^ columns) | 1), axis=(-2, -1), dtype=jnp.uint32)
