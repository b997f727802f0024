"""Keeps what the model made of earlier prompts, so that a prompt which begins alike is read only from there on.

A reading depends on the weights and the tokens alone. Methods steer what comes after it, so all of them share it.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import cachetools
import jax
import numpy as np
from jaxtyping import Float

from jaxctrl.core.decoding.state import Reading
from jaxctrl.core.lm.stacked_cache import StackedCache

BLOCK = 16
"""Prefixes are kept in blocks of so many tokens. Prompts that begin alike share those blocks."""


class _Block(NamedTuple):
    hidden: Float[np.ndarray, "1 block width"]
    key: Float[np.ndarray, "1 layers heads block head_width"]
    value: Float[np.ndarray, "1 layers heads block head_width"]


class Prefixes:
    """Holds blocks in the host's memory, and drops those that were used longest ago.

    In its methods, `weights` names the model's adapter, and is empty without one.
    """

    def __init__(self, most_bytes: int) -> None:
        self._blocks = cachetools.LRUCache[bytes, _Block](most_bytes, _bytes_of)

    @property
    def size(self) -> int:
        """The bytes that the blocks take."""
        return int(self._blocks.currsize)

    def restore(self, weights: str, token_ids: list[int], empty: Reading) -> int:
        """Writes the longest known prefix into a reading of NumPy zeros. Returns its number of tokens."""
        if not isinstance(empty.cache, StackedCache):
            return 0
        known = 0
        for name in _names(weights, token_ids):
            if name not in self._blocks:
                break
            for target, part in zip(_block_at(empty, known), self._blocks[name], strict=True):
                np.copyto(target, part)
            known += BLOCK
        np.copyto(np.asarray(empty.cache.length), known)
        return known

    def keeping(self, weights: str, token_ids: list[int], reading: Reading) -> Iterator[None]:
        """Copies the blocks of a finished reading, and yields after each."""
        names = list(_names(weights, token_ids))
        if not (names and self._blocks.maxsize and isinstance(reading.cache, StackedCache)):
            return
        on_host = jax.device_get(reading)
        fitting = int(self._blocks.maxsize // _bytes_of(_block_at(on_host, 0)))
        # The first block is touched last, since no other is of use without it.
        for place, name in reversed(list(enumerate(names[:fitting]))):
            self._blocks[name] = self._blocks.get(name) or _Block(*map(np.array, _block_at(on_host, place * BLOCK)))
            yield


def _names(weights: str, token_ids: list[int]) -> Iterator[bytes]:
    """Yields a hash of all the tokens up to each whole block's end."""
    so_far = hashlib.sha256(f"{weights}:".encode())
    for end in range(BLOCK, len(token_ids) + 1, BLOCK):
        so_far.update(np.array(token_ids[end - BLOCK : end], np.int32).tobytes())
        yield so_far.digest()


def _block_at(reading: Reading, start: int) -> _Block:
    """Returns views of a reading that is on the host."""
    assert isinstance(reading.cache, StackedCache)
    parts = (reading.hidden, *reading.cache.stack)
    return _Block(*(np.asarray(part)[..., start : start + BLOCK, :] for part in parts))


def _bytes_of(block: _Block) -> int:
    return sum(part.nbytes for part in block)
