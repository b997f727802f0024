"""A hash of a model, which is the same in every backend, in bfloat16 and on any devices."""

import dataclasses
import hashlib
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.io.digests import Digest, digest
from jaxctrl.runtime.compiling import Program

_ODD_MULTIPLIERS = (0x9E3779B1, 0x85EBCA77)


def fingerprint(model: LanguageModel, adapter_digest: str = "") -> Digest:
    """Hashes a model in three parts: its norms and biases, its matrices, and its config.

    Files of earlier releases hold the first part, or the first two.
    """
    vectors = sorted(np.asarray(vector).tobytes() for vector in model.vectors())
    sums = np.sort(np.concatenate([np.ravel(_checksums(matrix)) for matrix in model.matrices()]))
    parts = (b"".join(vectors) + adapter_digest.encode(), sums.astype("<u4").tobytes())
    of_weights = "".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)
    return Digest(of_weights + digest(_static_fields(model)).short)


def _static_fields(model: LanguageModel) -> list[object]:
    """Returns those of a model. A config's defaults are left out, so that adding a field changes no hash."""
    values = []
    for field in dataclasses.fields(model):
        if not field.metadata.get("pytree_node", True):
            value = getattr(model, field.name)
            values.append(_changed_fields(value) if dataclasses.is_dataclass(value) else value)
    return values


def _changed_fields(config: Any) -> str:
    fields = [field for field in dataclasses.fields(config) if getattr(config, field.name) != field.default]
    return json.dumps({field.name: getattr(config, field.name) for field in fields}, sort_keys=True, default=digest)


@Program
def _checksums(matrices: Float[Array, "*layers outputs inputs"]) -> UInt32[Array, "*layers"]:
    """Sums each number's bits, times an odd factor for its place. On the device, that is one pass over the weights."""
    bits = jax.lax.bitcast_convert_type(matrices.astype(jnp.bfloat16), jnp.uint16).astype(jnp.uint32)
    rows, columns = (
        jax.lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - axis) * jnp.uint32(multiplier)
        for axis, multiplier in zip((2, 1), _ODD_MULTIPLIERS, strict=True)
    )
    return jnp.sum(bits * ((rows ^ columns) | 1), axis=(-2, -1), dtype=jnp.uint32)
