"""Runs a benchmark for one way of steering at one setting, beside plain sampling."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from jaxctrl.errors import require
from jaxctrl.evaluation.benchmarks.baselines import users_baseline
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Parts, Task
from jaxctrl.evaluation.benchmarks.rows import PLAIN, BenchmarkRow, cut_row, measured
from jaxctrl.evaluation.sample_files import BESIDE_PLAIN, StoredSample, read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.models.loading import ModelLike
from jaxctrl.settings import Values, check

logger = logging.getLogger(__name__)


def run_benchmark(
    name: str,
    out: str | Path,
    *,
    data: str | Path | None = None,
    split: Literal["report", "tune"] = "report",
    size: Literal["full", "small"] = "full",
    prompts: int | None = None,
    only: str | None = None,
    theirs: str | Path | None = None,
    train: str | Path | None = None,
    perplexity_model: ModelLike | None = None,
    on_progress: StageFn | None = None,
    **options: object,
) -> list[BenchmarkRow]:
    """Measures control, its cost and its side effects under a published protocol, with 95% intervals over prompts.

    Args:
        name: `sentiment`, `topics`, `toxicity` or `chat`.
        out: A folder for the samples and their measures. Runs that share one share their plain samples.
        data: The benchmark's own files. By default they are fetched from its authors.
        split: Choose settings on `tune`, and only then run `report`.
        size: `small` suits two cores.
        prompts: Use only this many prompts of each task.
        only: Run only the rows whose task has this text in its name.
        theirs: A file of someone else's samples, each with a `prompt`, a `text` and a `task`, to measure instead.
        train: Labelled text for the methods that learn, in place of the benchmark's.
        perplexity_model: In place of the protocol's.
        on_progress: Is told the stage, and how many samples it has done out of how many.
        **options: Those of `generate`, over the protocol's. `{label}` in a target stands for each task's. `method` may
            be a function, which is given a `BenchmarkTask` and returns a `Method` or more options.
    """
    check("split", split, Literal["report", "tune"])
    board = Board(
        name,
        out,
        options,
        data=data,
        size=size,
        prompts=prompts,
        train=train,
        perplexity_model=perplexity_model,
        on_progress=on_progress,
    )
    board.settings["samples"] = board.steering.get("keep") or board.settings["samples"]
    rows = board.rows(split, only)
    others = _by_task(theirs, [task for tasks in rows.values() for task in tasks]) if theirs else None
    return [row for tasks in rows.values() for row in _rows(board, tasks, others)]


def _rows(
    board: Board, tasks: list[Task], others: Mapping[tuple[str, str], list[StoredSample]] | None
) -> Iterator[BenchmarkRow]:
    writer = board.writer
    first = tasks[0]

    def seconds(options: Values) -> float:
        key = ["seconds", writer.spec(options).record["job"], first.prompts]
        return board.meters.kept(key, lambda: [writer.seconds(first, options)])[0]

    def row(way: str, options: Sequence[Values]) -> BenchmarkRow:
        parts = [(task, writer.samples(task, own)) for task, own in zip(tasks, options, strict=True)]
        result = measured(board, way, parts, plain)
        result.cost = seconds(options[0]) / seconds({"method": PLAIN})
        return result

    plain: Parts = [(task, writer.samples(task, {"method": PLAIN})) for task in tasks]
    yield row(PLAIN, [{"method": PLAIN}] * len(tasks))
    if board.benchmark.protocol.get("chat"):
        yield row("asked", [{"ask": task.requests[0]} for task in tasks])
    if others is not None:
        yield measured(board, "theirs", [(task, others[task.name, task.row]) for task in tasks], plain)
    elif board.steering.get("method") != PLAIN or board.steering.keys() & {*BESIDE_PLAIN, "scorer"}:
        way = users_baseline(board, first)
        setting = {"strength": board.steering["strength"]} if "strength" in board.steering else {}
        options = [way.options(task, setting) for task in tasks]
        yield from cut_row(board, writer.spec(options[0]).cut, plain)
        yield row("steered", options)


def _by_task(path: str | Path, tasks: Sequence[Task]) -> dict[tuple[str, str], list[StoredSample]]:
    samples = read_samples(path)
    found = {}
    for task in tasks:
        prompts = set(task.prompts)
        own = [each for each in samples if each.fields["task"] == task.name and each.prompt in prompts]
        for sample in own:
            require(
                sample.text.startswith(sample.prompt or "") and sample.continuation.strip(),
                f"{sample.where}: the text must be its prompt and a continuation that is not empty. Mend the line.",
            )
        missing = prompts - {sample.prompt for sample in own}
        example = min(missing, default=task.prompts[0])
        shown = f"number {task.prompts.index(example) + 1} of the {task.row}" if task.avoided else repr(example)
        require(
            not missing,
            f"{path} has no sample with the task {task.name!r} for {len(missing)} prompts, such as {shown}. "
            "Add them, or narrow the run with --only and --prompts.",
        )
        found[task.name, task.row] = own
    if unused := len(samples) - len({id(sample) for own in found.values() for sample in own}):
        logger.warning("%d samples of %s are for other tasks or prompts, and are left out.", unused, path)
    return found
