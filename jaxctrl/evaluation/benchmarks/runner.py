"""Runs a benchmark for one way of steering, beside plain sampling. All that it makes is kept, so it resumes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from jaxctrl.errors import require
from jaxctrl.evaluation.benchmarks.chat import CHAT
from jaxctrl.evaluation.benchmarks.contract import Benchmark, Meters, Task
from jaxctrl.evaluation.benchmarks.sentiment import SENTIMENT
from jaxctrl.evaluation.benchmarks.topics import TOPICS
from jaxctrl.evaluation.benchmarks.writing import Writer, Written
from jaxctrl.evaluation.sample_files import StoredSample, read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.methods.plain import PlainKind
from jaxctrl.metrics.intervals import bootstrap, bootstrap_median, with_intervals
from jaxctrl.models import classifier
from jaxctrl.models.loading import ModelLike
from jaxctrl.settings.options import CheckedOptions, Options
from jaxctrl.support.results import Result
from jaxctrl.support.settings import check

logger = logging.getLogger(__name__)

BENCHMARKS: dict[str, Benchmark] = {"sentiment": SENTIMENT, "topics": TOPICS, "chat": CHAT}


class BenchmarkRow(Result):
    """One way on one task. Its benchmark's own measures are among its keys too; docs/evaluation.md defines them."""

    task: str
    way: str
    samples: int
    perplexity: float | None
    mean_perplexity: float | None
    over_plain: float | None
    cost: float | None
    intervals: dict[str, list[float] | None]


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
    perplexity_model: ModelLike | None = None,
    on_progress: StageFn | None = None,
    **options: Unpack[Options],
) -> list[BenchmarkRow]:
    """Measures control and fluency under a published protocol, with 95% intervals over prompts.

    Args:
        name: `sentiment`, `topics` or `chat`.
        out: A folder for the samples and their measures. Runs that share one share their plain samples.
        data: The benchmark's own files. By default they are fetched from its authors.
        split: Choose settings on `tune`, and only then run `report`.
        size: `small` suits two cores.
        prompts: Use only this many prompts of each task.
        only: Run only the rows whose task has this text in its name.
        theirs: A file of someone else's samples, each with a `prompt`, a `text` and a `task`, to measure instead.
        perplexity_model: In place of the protocol's.
        on_progress: Is told the stage, and how many samples it has done out of how many.
        **options: Those of `generate`, over the protocol's. `{label}` in a target stands for each task's.
    """
    check("name", name, Literal["sentiment", "topics", "chat"])
    check("split", split, Literal["report", "tune"])
    check("size", size, Literal["full", "small"])
    check("prompts", prompts, int | None, ge=1)
    require(name == "topics" or classifier.has_torch(), classifier.NEEDS_TORCH)
    benchmark, report = BENCHMARKS[name], on_progress or (lambda *_: None)
    settings = benchmark.settings(size == "small") | CheckedOptions.of(options).given()
    default_reader = settings.pop("perplexity_model")
    meters = Meters(Path(out, "measures"), perplexity_model or default_reader, report)
    every = benchmark.tasks(Path(data) if data else None, split == "tune", size == "small")
    tasks = [task._replace(prompts=task.prompts[:prompts]) for task in every if (only or "") in task.row]
    require(tasks, f"No task has {only!r} in its name. They are: {'; '.join({task.row: 0 for task in every})}.")
    require(tasks[0].prompts, f"{data} has no prompts for the split {split}. Give the whole file.")
    writer, others = Writer(Path(out, "samples"), settings, report), _by_task(theirs, tasks) if theirs else None
    rows: list[BenchmarkRow] = []
    for _, group in itertools.groupby(tasks, lambda task: task.row):
        own = list(group)
        ways = {"plain": [writer.plain(task) for task in own]}
        if own[0].request:
            ways["asked"] = [writer.plain(task, f" {task.request}") for task in own]
        if others is not None:
            ways["theirs"] = [Written(others[task.name, task.row]) for task in own]
        elif settings.get("method") != PlainKind.name or any(
            map(settings.get, ("keep", "particles", "adapter", "code"))
        ):
            ways["steered"] = [writer.steered(task) for task in own]
        rows += _measured(own, ways, benchmark, meters)
    return rows


def _by_task(path: str | Path, tasks: Sequence[Task]) -> dict[tuple[str, str], list[StoredSample]]:
    samples, found = read_samples(path), defaultdict(list)
    for task in tasks:
        prompts = set(task.prompts)
        found[task.name, task.row] = [
            each for each in samples if each.fields["task"] == task.name and each.prompt in prompts
        ]
        for sample in found[task.name, task.row]:
            require(
                sample.text.startswith(sample.prompt or "") and sample.continuation.strip(),
                f"{sample.where}: the text must be its prompt and a continuation that is not empty. Mend the line.",
            )
        missing = prompts - {sample.prompt for sample in found[task.name, task.row]}
        require(
            not missing,
            f"{path} has no sample with the task {task.name!r} for {len(missing)} prompts, such as "
            f"{min(missing, default='')!r}. Add them, or narrow the run with --only and --prompts.",
        )
    if unused := len(samples) - len({id(sample) for own in found.values() for sample in own}):
        logger.warning("%d samples of %s are for other tasks or prompts, and are left out.", unused, path)
    return found


def _measured(
    tasks: Sequence[Task], ways: Mapping[str, Sequence[Written]], benchmark: Benchmark, meters: Meters
) -> Iterator[BenchmarkRow]:
    def perplexities(way: str) -> tuple[list[float | None], list[str | None]]:
        values = [value for each in ways[way] for value in meters.perplexities(each.samples, benchmark.reads_prompt)]
        return values, [sample.prompt for each in ways[way] for sample in each.samples]

    plain = _means(*perplexities("plain"))
    for way, written in ways.items():
        values, prompts = perplexities(way)
        estimates = benchmark.measure([(task, each.samples) for task, each in zip(tasks, written, strict=True)], meters)
        estimates["perplexity"] = bootstrap_median(values, prompts)
        estimates["mean_perplexity"] = bootstrap(values, prompts)
        estimates["over_plain"] = bootstrap(values, prompts, [plain.get(prompt, 0.0) for prompt in prompts])
        seconds, plain_seconds = (sum(each.seconds or 0 for each in ways[name]) for name in (way, "plain"))
        cost = seconds / plain_seconds if seconds and plain_seconds else None
        yield BenchmarkRow(task=tasks[0].row, way=way, samples=len(values), **with_intervals(estimates), cost=cost)


def _means(values: Sequence[float | None], prompts: Sequence[Any]) -> dict[Any, float]:
    own = defaultdict(list)
    for value, prompt in zip(values, prompts, strict=True):
        if value is not None:
            own[prompt].append(value)
    return {prompt: sum(each) / len(each) for prompt, each in own.items()}
