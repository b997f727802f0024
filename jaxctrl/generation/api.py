"""Steered text from prompts, into a list or into a file."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import require
from jaxctrl.generation import batches, sample_log
from jaxctrl.generation.batches import ProgressFn
from jaxctrl.generation.job import Job, PromptsLike
from jaxctrl.generation.request import prepare
from jaxctrl.generation.samples import Sample, best
from jaxctrl.support import devices
from jaxctrl.support.lock import exclusive

logger = logging.getLogger(__name__)


class Tally(NamedTuple):
    """The samples that a file holds, and how many of them failed."""

    samples: int
    failed: int


def generate(prompts: PromptsLike, **options: Any) -> list[Sample]:
    """Continues each prompt, steered towards topics and the classes of heads.

    Args:
        prompts: A string, or a list of strings or of dictionaries with a `prompt`.
        **options: The flags of `jaxctrl generate`, with underscores. Among them:
            `model`, a hub name, a folder or what `load_model` returns;
            `topics`, each `NAME|FILE[@WEIGHT]`; `heads`, each `NAME|FILE:CLASS[@WEIGHT]`;
            `words`, `avoid`, `method`, `strength`, `samples`, `keep`, `length`, `seed`, `control` and `preset`.

    Returns:
        The samples in order of prompt: all of them, or with `keep` the best first, and any that failed.

    Raises:
        JaxctrlError: On bad input, before anything is compiled.
    """
    return list(stream(prepare(prompts, **options)))


def generate_to_file(prompts: PromptsLike, out: str | Path, **options: Any) -> Tally:
    """Like `generate`, but writes JSON Lines as it goes. After a kill, the same call finishes the file."""
    return write(prepare(prompts, **options), Path(out))


def stream(job: Job, on_progress: ProgressFn | None = None, first_prompt: int = 0, skip: int = 0) -> Iterator[Sample]:
    """Yields a job's results from `first_prompt` on, less the first `skip`."""
    settings = job.settings
    first_row = first_prompt * settings.samples
    if settings.keep is None:
        return batches.run(job, first_row + skip, on_progress)
    groups = itertools.groupby(batches.run(job, first_row, on_progress), lambda sample: sample.prompt_index)
    kept = (best(list(group), settings.keep, settings.min_dist) for _, group in groups)
    return itertools.islice(itertools.chain.from_iterable(kept), skip, None)


def write(job: Job, path: Path, on_progress: ProgressFn | None = None) -> Tally:
    with contextlib.ExitStack() as stack:
        file, written = None, sample_log.Written()
        if devices.is_leader():
            require(path.is_file() or not path.exists(), f"{path} is not a regular file. Choose another --out.")
            stack.enter_context(exclusive(path.with_name(f".{path.name}.lock"), path))
            written = sample_log.repair(path, job.origin["job"])
            file = stack.enter_context(path.open("ab", buffering=0))
        first_prompt, skip, lines, failed = devices.from_leader(written)
        if lines:
            logger.info("%s already holds %d samples of this job; going on from there.", path, lines)
        if job.settings.keep is None and lines == len(job.prompts) * job.settings.samples:
            return Tally(lines, failed)
        for sample in stream(job, on_progress, first_prompt, skip):
            lines, failed = lines + 1, failed + sample.failed
            if file is not None:
                sample_log.append(file, sample.record())
    return Tally(lines, failed)
