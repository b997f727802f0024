"""Scalars for TensorBoard."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

LogFn = Callable[[int, Mapping[str, float]], None]


@contextlib.contextmanager
def scalars(folder: Path | None, first_step: int) -> Iterator[LogFn]:
    """Yields `log(step, values)`. TensorBoard hides what a killed run logged from `first_step` on."""
    if folder is None:
        yield lambda step, values: None
        return
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), purge_step=first_step or None, flush_secs=10) as writer:

        def log(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, float(value), step)

        yield log
