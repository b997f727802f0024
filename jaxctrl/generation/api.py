"""Steered text from prompts: as a list, as it is written, or into a file."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Unpack, cast

from jaxctrl.core.methods.vector import Vector
from jaxctrl.errors import require
from jaxctrl.generation import batches, sample_log
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.job import Job
from jaxctrl.generation.options import Options
from jaxctrl.generation.prompts import PromptsLike
from jaxctrl.generation.request import prepare
from jaxctrl.generation.samples import Piece, Sample, best
from jaxctrl.support import devices, json_lines
from jaxctrl.support.lock import exclusive

logger = logging.getLogger(__name__)


class Tally(NamedTuple):
    """The samples that a file holds, and how many of them failed."""

    samples: int
    failed: int


def generate(prompts: PromptsLike, **options: Unpack[Options]) -> list[Sample]:
    """Continues each prompt, steered by topics, the classes of heads, guides, a description or attributes of your own.

    Args:
        prompts: One or a list. Each is a string, a list of messages with a `role` and a `content`, or a dictionary
            with either as its `prompt` or `messages`.
        **options: The flags of `jaxctrl generate`, with underscores; docs/settings.md lists them. `model` may be
            what `load_model` returns, `method` a `Method`, and a head `(load_head(...), CLASS)`.

    Returns:
        The samples in order of prompt: all of them, or with `keep` the best first, and any that failed.

    Raises:
        JaxctrlError: On bad input.
    """
    return list(samples_of(prepare(prompts, options)))


def stream(prompts: PromptsLike, **options: Unpack[Options]) -> Iterator[Piece]:
    """Like `generate`, but yields text as it is written. The samples of a batch take turns.

    With `keep`, the best are only known at the end, so each comes as one piece.
    """
    return pieces_of(prepare(prompts, options))


def generate_to_file(prompts: PromptsLike, out: str | Path, **options: Unpack[Options]) -> Tally:
    """Like `generate`, but writes JSON Lines as it goes. After a kill, the same call finishes the file."""
    return write(prepare(prompts, options, resumed=Path(out)), Path(out))


def steering_vector(**options: Unpack[Options]) -> Vector:
    """The `Vector` that `generate(..., method="vector")` uses with the same model, targets and strength.

    Its `direction` has the scale in it, and is zero in the layers that are left alone.
    """
    return cast(Vector, prepare("a", {**options, "method": "vector", "length": 1}).method)


def samples_of(
    job: Job, on_progress: ProgressFn | None = None, first_prompt: int = 0, skip: int = 0
) -> Iterator[Sample]:
    """A job's results from `first_prompt` on, less the first `skip`."""
    keep, min_dist, first_row = job.settings["keep"], job.settings["min_dist"], first_prompt * job.rows_of_a_prompt
    pieces = batches.run(job, first_row + (0 if keep else skip), on_progress)
    samples = (piece.sample for piece in pieces if piece.sample)
    if keep is None:
        return samples
    groups = itertools.groupby(samples, lambda sample: sample.prompt_index)
    kept = itertools.chain.from_iterable(best(list(group), keep, min_dist) for _, group in groups)
    return itertools.islice(kept, skip, None)


def pieces_of(job: Job, on_progress: ProgressFn | None = None) -> Iterator[Piece]:
    if job.settings["keep"]:
        return map(Piece.last, samples_of(job, on_progress))
    return batches.run(job, on_progress=on_progress, as_written=True)


def write(job: Job, path: Path, on_progress: ProgressFn | None = None) -> Tally:
    with contextlib.ExitStack() as stack:
        written = sample_log.Written()
        if devices.is_leader():
            require(path.is_file() or not path.exists(), f"{path} is not a regular file. Choose another --out.")
            stack.enter_context(exclusive(path.with_name(f".{path.name}.lock"), path))
            written = sample_log.repair(path, job.origin)
        first_prompt, skip, lines, failed = devices.from_leader(written)
        if lines:
            logger.info("%s already holds %d samples of this job; going on from there.", path, lines)
        if job.settings["keep"] is None and lines == job.rows:
            return Tally(lines, failed)
        for sample in samples_of(job, on_progress, first_prompt, skip):
            lines, failed = lines + 1, failed + sample.failed
            if devices.is_leader():
                json_lines.append(path, sample.record())
    return Tally(lines, failed)
