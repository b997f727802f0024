"""Chooses a way's settings on the tuning split. Every way has the same number of trials, on the same draws."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Task, samples_of
from jaxctrl.evaluation.benchmarks.rows import PLAIN
from jaxctrl.evaluation.benchmarks.ways import TRIALS, Setting, Way
from jaxctrl.evaluation.metrics.frontiers import distance, next_strength

_SMALL_PROMPTS = 32
_FEWEST_OF_A_TASK = 8
_FULL_SAMPLES = 3


class Trial(NamedTuple):
    setting: Setting
    control: float
    nats: float


class Choice(NamedTuple):
    """`settings` has one for each budget that a trial came near, the cheapest first."""

    trials: list[Trial]
    settings: list[Setting]


def choose(board: Board, tasks: Sequence[Task], way: Way) -> Choice:
    writer = board.writer
    count = max(_SMALL_PROMPTS // len(tasks), _FEWEST_OF_A_TASK) if board.is_small else None
    writer = writer._replace(shared={**writer.shared, "samples": 1 if board.is_small else _FULL_SAMPLES})
    tasks = [task._replace(prompts=task.prompts[:count]) for task in tasks]

    def tried(way: Way, setting: Setting) -> Trial:
        parts = [(task, writer.samples(task, way.options(task, setting))) for task in tasks]
        nats = statistics.fmean(sample.kl or 0.0 for sample in samples_of(parts))
        return Trial(setting, statistics.fmean(board.benchmark.control(parts, board.meters)), nats)

    def swept(variant: Setting) -> Iterator[Trial]:
        costs: list[tuple[float, float]] = []
        for _ in range(TRIALS // len(way.variants)):
            strength = next_strength(costs, board.benchmark.budgets)
            yield (trial := tried(way, {"strength": strength} | variant))
            costs.append((strength, trial.nats))

    trials = [trial for each in way.variants for trial in (swept(each) if way.sweeps else [tried(way, each)])]
    plain = tried(Way(PLAIN, lambda *_: {"method": PLAIN}), {})
    return Choice(trials, [trial.setting for trial in best_trials(trials, plain.control, board.benchmark.budgets)])


def best_trials(trials: Sequence[Trial], plain_control: float, budgets: Sequence[float]) -> Iterator[Trial]:
    """For each budget, the best of the trials that are nearest to it.

    Control grows about as the root of the cost, so a trial's gain is scaled down by that where it is over the budget.
    """
    for budget in budgets:
        near = [trial for trial in trials if budget == min(budgets, key=lambda each: distance(trial.nats, each))]
        gains = [(trial.control - plain_control) / math.sqrt(max(trial.nats / budget, 1)) for trial in near]
        if near:
            yield near[gains.index(max(gains))]
