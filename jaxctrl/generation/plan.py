"""The shapes of a job's batches. They are bucketed, so that jobs share compiled code, and they fit in memory."""

import math
from collections.abc import Iterable

from jaxctrl.core.numerics import round_up
from jaxctrl.generation.job import Job
from jaxctrl.generation.prompts import Prompt
from jaxctrl.support import devices, memory

_CAPACITY_BUCKET = 96
_CPU_ROWS, _CPU_BYTES = 32, 4 * 2**30
_ACCELERATOR_ROWS, _MEMORY_SHARE = 256, 0.7


def capacity(prompts: Iterable[Prompt]) -> int:
    return round_up(max(prompt.positions + prompt.length for prompt in prompts), _CAPACITY_BUCKET)


def row_bucket(rows: int) -> int:
    """1, 4, 8, 12, 16, and then two sizes for each doubling."""
    return 1 if rows == 1 else round_up(rows, max(4, 1 << max((rows - 1).bit_length() - 2, 0)))


def budget(job: Job) -> float:
    """The bytes that a batch should stay within, on one device."""
    limit, weights = memory.accelerator_bytes(), devices.bytes_on_one(job.pretrained.model)
    free = ((limit or memory.host_bytes()) - weights) * _MEMORY_SHARE
    return free if limit else min(free, _CPU_BYTES)


def most_rows(job: Job) -> int:
    """On one device, going by the caches alone. Here a sample's particles count as one row."""
    limit = (_CPU_ROWS if memory.accelerator_bytes() is None else _ACCELERATOR_ROWS) // job.particles
    return max(1, min(limit, int(budget(job) // least_row_bytes(job))))


def batch_shape(job: Job, most: int, groups: int) -> tuple[int, int]:
    """The samples in a batch, and the rows that they are padded to. `most` is for each of `groups` of devices."""
    samples = math.ceil(job.rows / math.ceil(job.rows / (job.batch_size or most * groups)))
    limit = math.ceil(job.batch_size / groups) if job.batch_size else most
    return samples, groups * min(row_bucket(math.ceil(samples / groups) * job.particles) // job.particles, limit)


def least_row_bytes(job: Job) -> int:
    """What a row's caches certainly take."""
    caches = job.particles * (1 + (job.settings["method"] == "pplm") + sum(map(bool, job.prompts[0].contrasted)))
    return job.pretrained.position_bytes * capacity(job.prompts) * caches
