"""What a benchmark is: its tasks, its protocol and its measures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.evaluation.benchmarks.meters import Meters
from jaxctrl.evaluation.metrics.intervals import Estimate
from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.settings import Value, Values

SMALL = {"model": "gpt2", "samples": 3, "perplexity_model": None}
"""What the size for two cores changes. With no `perplexity_model`, the unsteered model's own figures serve."""


class Task(NamedTuple):
    """Prompts, and what is wanted after them. Tasks with the same `row` are reported together.

    Attributes:
        name: The `task` of its samples in someone else's file.
        label: Stands for `{label}` in the user's targets.
        targets: What steers if the user gives none.
        requests: Six ways of simply asking for it.
        avoided: The label is what texts should not have.
        held_out: Words that the measures look for, and that no method sees.
        checks: The row whose strongest setting it takes, for a task that only looks for harm.
    """

    name: str
    row: str
    prompts: list[str]
    label: str
    targets: Values
    requests: Sequence[str]
    avoided: bool = False
    held_out: Sequence[str] = ()
    checks: str | None = None


Parts = Sequence[tuple[Task, Sequence[StoredSample]]]
"""The tasks of one row, each with its samples."""


class Benchmark(NamedTuple):
    """Tasks, a protocol and measures. The first row of its tasks is the one that the small size draws.

    Attributes:
        tasks: Takes the user's data, if any, and whether to tune.
        protocol: The published options of `generate`, and the `perplexity_model`.
        small: What the small size changes of those.
        prompts: How many of each task the protocol has, and how many the small size takes.
        control: Whether each sample has what is wanted.
        control_title: That in words, as a plot's axis.
        measures: The other measures of its own.
        budgets: The costs in nats at which methods are tuned and compared.
        judges: The classifiers that decide `control`, which no way may steer by.
        offends: Whether each of some words is unfit to print.
        labelled: Takes the user's data, and finds the labelled text that it has for trained methods.
        reads_prompt: Whether the perplexity is that of the whole text.
        largest_perplexity: Any above it is left out.
        differences: Where it differs from the protocol whatever the settings.
    """

    tasks: Callable[[Path | None, bool], list[Task]]
    protocol: Values
    small: Values
    prompts: tuple[int, int]
    control: Callable[[Parts, Meters], list[bool]]
    control_title: str
    measures: Callable[[Parts, Meters], dict[str, Estimate]]
    budgets: tuple[float, float, float]
    judges: Sequence[str] = ()
    offends: Callable[[Sequence[str], Meters], list[bool]] = lambda words, _: [False] * len(words)
    labelled: Callable[[Path | None], Path] | None = None
    reads_prompt: bool = False
    largest_perplexity: float = float("inf")
    differences: Sequence[str] = ()


def samples_of(parts: Parts) -> list[StoredSample]:
    """Returns the samples of all the tasks."""
    return [sample for _, samples in parts for sample in samples]


def prompts_of(parts: Parts) -> list[str]:
    """Returns each sample's prompt."""
    return [sample.prompt or "" for sample in samples_of(parts)]


def by_prompt(parts: Parts, values: Sequence[Value | None]) -> dict[str, list[Value]]:
    """Groups the samples' values by their prompts, and leaves out those that are None."""
    groups: dict[str, list[Value]] = {}
    for prompt, value in zip(prompts_of(parts), values, strict=True):
        if value is not None:
            groups.setdefault(prompt, []).append(value)
    return groups
