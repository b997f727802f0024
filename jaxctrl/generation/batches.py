"""Runs a job's rows through the decoding loop, a batch at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxctrl.generation import plan
from jaxctrl.generation.batch import Batch
from jaxctrl.generation.constrained_batch import ConstrainedBatch, require_room
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Piece
from jaxctrl.support import devices
from jaxctrl.support.memory import require_memory


class Progress(NamedTuple):
    """Samples done, in fractions, out of all; and one text as it stands, in whole characters."""

    done: float
    total: int
    text: str


ProgressFn = Callable[[Progress], None]


def run(
    job: Job, first_row: int = 0, on_progress: ProgressFn | None = None, as_written: bool = False
) -> Iterator[Piece]:
    """Yields each sample from `first_row` on as one piece, in order; or `as_written`, in many.

    The batches do not depend on `first_row`, so a resumed run repeats an unbroken one to the last bit.
    """
    if job.is_constrained:
        require_room(job)
    kind, mesh = ConstrainedBatch if job.is_constrained else Batch, devices.mesh_of(job.pretrained.model)
    new_batch = functools.partial(kind, job, mesh, *devices.replicate((job.pretrained.model, job.scorer()), mesh))
    size, rows = _fitting_shape(job, mesh.shape.get("rows", 1), new_batch)

    def pieces() -> Iterator[Piece]:
        for start in range(first_row - first_row % size, job.rows, size):
            batch = new_batch(start, size, rows)
            for share in batch.advance():
                if on_progress is not None:
                    text = batch.prompts[0].text + batch.settled(0)
                    on_progress(Progress(start + share * len(batch.tokens), job.rows, text))
                if as_written:
                    yield from batch.new_pieces()
            yield from batch.last_pieces()[max(first_row - start, 0) :]

    return pieces()


def _fitting_shape(job: Job, groups: int, new_batch: Callable[[int, int, int], Batch]) -> tuple[int, int]:
    """Compiles the batch of the longest prompt, and shrinks it until XLA says that it is within the budget."""
    weights, most, budget = devices.bytes_on_one(job.pretrained.model), plan.most_rows(job), plan.budget(job)
    longest = int(np.argmax([prompt.positions for prompt in job.prompts])) * job.rows_of_a_prompt
    while True:
        size, rows = plan.batch_shape(job, most, groups)
        work, remedy = f"A batch of {size} samples", "Lower the batch size, the particles or the length."
        require_memory(weights + rows // groups * plan.least_row_bytes(job), work, remedy)
        needed = new_batch(longest - longest % size, size, rows).working_bytes()
        if needed <= budget or job.batch_size or rows == groups:
            require_memory(weights + needed, work, remedy)
            return size, rows
        most = max(int(rows // groups * budget / needed), 1)
