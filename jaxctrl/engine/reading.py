"""Reads a prompt onto a cache in chunks, so that one compiled shape serves every length and every method."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxctrl.core.decoding.state import Prompts, Reading
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.transformer import CHUNK
from jaxctrl.core.numerics import arange
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program, Traced

_SMALL_CHUNK = 16
"""The end of a prompt, and so all of a short one, is read so many tokens at a time."""

_MOST_IN_SMALL_CHUNKS = 80
"""Past this, one large chunk is quicker, though part of it is padding."""


@functools.partial(Program, donate=(1,))
def read_chunk(model: LanguageModel, reading: Reading, chunk: Prompts, *, mesh: Mesh) -> Reading:
    """Reads on from where the cache ends."""
    before = reading.cache.length
    hidden, cache = model.read_chunk(chunk.tokens, reading.cache)
    every_hidden = reading.hidden.at[0, before + arange(hidden.shape[1])].set(hidden[0], mode="drop")
    return devices.gather(Reading(every_hidden, cache.replace(length=before + chunk.lengths)), mesh)


class Reader:
    """Reads these tokens, a chunk at a time, into arrays of these `shapes`."""

    def __init__(self, model: ShardedModel, token_ids: list[int], shapes: Reading) -> None:
        self._model = model
        self._shapes = shapes
        self._chunks = _chunks(token_ids)
        self._reading: Reading | None = None

    @property
    def programs(self) -> list[Traced]:
        """Those that it will run."""
        of_each_size = {chunk.tokens.size: chunk for chunk in self._chunks}
        return [self._program(chunk) for chunk in of_each_size.values()]

    def advance(self) -> Reading | None:
        """Reads one chunk. Returns the result once nothing is left."""
        model, mesh = self._model
        if self._reading is None:
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._shapes)
            self._reading = devices.placed(zeros, mesh)
        if self._chunks:
            chunk = self._chunks.pop(0)
            self._reading = self._program(chunk).compile()(model, self._reading, devices.replicate(chunk, mesh))
        if self._chunks:
            return None
        reading = self._reading
        self._reading = None
        return reading

    def _program(self, chunk: Prompts) -> Traced:
        return read_chunk.traced(self._model.model, self._shapes, chunk, mesh=self._model.mesh)


def reading_shapes(sharded: ShardedModel, capacity: int) -> Reading | None:
    """Returns the shapes of one row's reading, or None for a model that reads a prompt whole."""
    model, mesh = sharded
    positions = min(capacity, model.context)
    cache = model.cache_shapes(1, positions)
    if cache is None:
        return None
    shapes = Reading._make((jax.ShapeDtypeStruct((1, positions, model.width), np.float32), cache))
    if mesh.size == 1:
        return shapes
    return jax.tree.map(lambda leaf: leaf.update(sharding=NamedSharding(mesh, PartitionSpec())), shapes)


def _chunks(token_ids: list[int]) -> list[Prompts]:
    chunks = []
    start = 0
    while (left := len(token_ids) - start) > 0:
        size = CHUNK if left > _MOST_IN_SMALL_CHUNKS else _SMALL_CHUNK
        chunks.append(padded(token_ids[start : start + size], size))
        start += size
    return chunks
