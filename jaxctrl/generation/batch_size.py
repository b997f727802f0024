"""How many rows fit in a batch."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxctrl.core.numerics import round_up
from jaxctrl.generation.job import Job
from jaxctrl.generation.prompts import Prompt
from jaxctrl.support import memory

_CAPACITY_BUCKET = 64
_CPU_ROWS, _CPU_BYTES = 32, 4 * 2**30
_ACCELERATOR_ROWS, _MEMORY_SHARE = 256, 0.5


def capacity(prompts: Iterable[Prompt]) -> int:
    return round_up(max(len(prompt.token_ids) + prompt.length for prompt in prompts), _CAPACITY_BUCKET)


def batch_size(job: Job) -> int:
    """Equal batches, so that the last one needs no compiling of its own."""
    device_count, limit = jax.device_count(), memory.accelerator_bytes()
    weight_bytes = _bytes(job.pretrained.model)
    if limit is None:
        rows, budget = _CPU_ROWS, min(_CPU_BYTES, (memory.host_bytes() - weight_bytes) * _MEMORY_SHARE)
    else:
        rows, budget = _ACCELERATOR_ROWS, (limit - weight_bytes) * _MEMORY_SHARE
    least, most = _row_bytes(job)
    size = job.batch_size or device_count * max(1, min(rows, int(budget // most)))
    size = round_up(math.ceil(job.rows / math.ceil(job.rows / size)), device_count)
    needed = weight_bytes + size // device_count * least
    memory.require_memory(needed, f"A batch of {size} samples", "Lower the batch size or the length.")
    return size


def _row_bytes(job: Job) -> tuple[int, int]:
    """What one row certainly takes, and what it may take."""
    settings, model, longest = job.settings, job.pretrained.model, capacity(job.prompts)
    position_bytes = _bytes(jax.eval_shape(type(model).prefill, model, np.zeros((1, 1), np.int32)).layers)
    caches, window = (2, min(settings["window"] or longest, longest)) if settings["method"] == "pplm" else (1, 0)
    # The caches and room for the prefill; then ΔH, its gradient and its update.
    return caches * longest * position_bytes, ((caches + 1) * longest + 3 * window) * position_bytes


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
