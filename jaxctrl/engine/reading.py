"""Reads a prompt onto a cache in chunks, so that one compiled shape serves every length and every method."""

import functools
from collections.abc import Generator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxctrl.core.decoding.state import Prompts, Reading
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.transformer import CHUNK
from jaxctrl.core.numerics import arange
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.prefixes import Prefixes
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program, Traced

_SMALL_CHUNK = 16
"""The end of a prompt, and so all of a short one, is read so many tokens at a time."""

_MOST_IN_SMALL_CHUNKS = 80
"""Past this, one large chunk is quicker, though part of it is padding."""

_BYTES_OF_A_PAUSE = 2**24
_BLOCKS_OF_A_PAUSE = 16


@functools.partial(Program, donate=(1,))
def read_chunk(model: LanguageModel, reading: Reading, chunk: Prompts, *, mesh: Mesh) -> Reading:
    """Reads on from where the cache ends."""
    before = reading.cache.length
    hidden, cache = model.read_chunk(chunk.tokens, reading.cache)
    every_hidden = reading.hidden.at[0, before + arange(hidden.shape[1])].set(hidden[0], mode="drop")
    return devices.gather(Reading(every_hidden, cache.replace(length=before + chunk.lengths)), mesh)


class Reader:
    """Reads these tokens, a chunk at a time, into arrays of these `shapes`. `weights` names the model's adapter.

    Attributes:
        cached_tokens: How many of them an earlier prompt has spared it.
    """

    def __init__(self, model: ShardedModel, weights: str, token_ids: list[int], shapes: Reading) -> None:
        self._model = model
        self._weights = weights
        self._token_ids = token_ids
        self._shapes = shapes
        self.cached_tokens = 0

    @property
    def programs(self) -> list[Traced]:
        """Those that it may run."""
        least_tokens = {_SMALL_CHUNK: 1, CHUNK: _MOST_IN_SMALL_CHUNKS + 1}
        sizes = [size for size, least in least_tokens.items() if len(self._token_ids) >= least]
        return [self._program(padded([], size)) for size in sizes]

    def pieces(self, prefixes: Prefixes) -> Generator[None, bool, Reading]:
        """Does the work in pieces. After a first `next`, send it whether each piece is to be brief.

        A brief piece is a small chunk, or a part of a long cache to copy, and leaves the device free.
        """
        model, mesh = self._model
        is_brief = yield
        on_host = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._shapes)
        done = self.cached_tokens = prefixes.restore(self._weights, self._token_ids, on_host)
        leaves, structure = jax.tree.flatten(on_host)
        del on_host  # Each array is freed once it is on the device.
        for index in range(len(leaves)):
            leaves[index] = devices.placed(leaves[index], mesh)
            if is_brief and leaves[index].nbytes > _BYTES_OF_A_PAUSE:
                jax.block_until_ready(leaves[index])
                is_brief = yield
        reading = jax.tree.unflatten(structure, leaves)

        while left := self._token_ids[done:]:
            size = _SMALL_CHUNK if is_brief or len(left) <= _MOST_IN_SMALL_CHUNKS else CHUNK
            chunk = padded(left[:size], size)
            reading = self._program(chunk).compile()(model, reading, devices.replicate(chunk, mesh))
            done += size
            if len(left) > size:
                if is_brief:
                    jax.block_until_ready(reading)
                is_brief = yield

        for count, _ in enumerate(prefixes.keeping(self._weights, self._token_ids, reading), start=1):
            if is_brief and count % _BLOCKS_OF_A_PAUSE == 0:
                is_brief = yield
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
