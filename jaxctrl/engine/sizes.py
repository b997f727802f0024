"""The shapes of batches. They are bucketed, so that requests share compiled code, and they fit in memory."""

import math

from jaxctrl.core.numerics import round_up
from jaxctrl.runtime import memory

_CAPACITY_STEP = 96
_CPU_ROWS = 32
_CPU_BYTES = 4 * 2**30
_ACCELERATOR_ROWS = 256
_MEMORY_SHARE = 0.7


def row_bucket(rows: int) -> int:
    """Rounds up to 1, 4, 8, 12, 16, and then two sizes for each doubling."""
    return 1 if rows == 1 else round_up(rows, max(4, 1 << max((rows - 1).bit_length() - 2, 0)))


def capacity_bucket(positions: int) -> int:
    """Rounds up to 96, 192, 288, 384, and then two sizes for each doubling."""
    steps = math.ceil(positions / _CAPACITY_STEP)
    return _CAPACITY_STEP * round_up(steps, 1 << max((steps - 1).bit_length() - 2, 0))


def memory_limit(weights: int) -> float:
    """Returns the bytes that the batches should stay within on one device, beside so many of weights."""
    limit = memory.accelerator_bytes()
    free = ((limit or memory.host_bytes()) - weights) * _MEMORY_SHARE
    return free if limit else min(free, _CPU_BYTES)


def most_rows() -> int:
    """Returns the most rows for one device. More would be no faster for each."""
    return _CPU_ROWS if memory.accelerator_bytes() is None else _ACCELERATOR_ROWS


def slots_for(samples: int, particles: int, most: int, groups: int) -> int:
    """Returns as few slots as take the samples in as many rounds as `most` in each group of devices would."""
    each = math.ceil(samples / math.ceil(samples / (most * groups)) / groups)
    return groups * min(row_bucket(each * particles) // particles, most)
