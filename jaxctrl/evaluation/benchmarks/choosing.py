"""Chooses a baseline's settings on the tuning split. Each has the same number of trials, on the same draws."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxctrl.evaluation.benchmarks.baselines import PLAIN_BASELINE, TRIALS, Baseline, Setting
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Task, samples_of
from jaxctrl.evaluation.metrics.frontiers import distance
from jaxctrl.evaluation.sweep import Point, sweep, towards_budgets

_SMALL_PROMPTS = 32
_FEWEST_OF_A_TASK = 8
_FULL_SAMPLES = 3


class Trial(NamedTuple):
    """One setting, its share of samples with what is wanted, and its cost."""

    setting: Setting
    control: float
    nats: float


class Choice(NamedTuple):
    """A baseline's trials, and a setting for each budget that one came near, the cheapest first."""

    trials: list[Trial]
    settings: list[Setting]


def choose(board: Board, tasks: Sequence[Task], baseline: Baseline) -> Choice:
    """Runs a baseline's trials, and takes the best for each budget."""
    writer = board.writer
    budgets = board.benchmark.budgets
    count = max(_SMALL_PROMPTS // len(tasks), _FEWEST_OF_A_TASK) if board.is_small else None
    writer = writer._replace(shared={**writer.shared, "samples": 1 if board.is_small else _FULL_SAMPLES})
    tasks = [task._replace(prompts=task.prompts[:count]) for task in tasks]

    def tried(baseline: Baseline, setting: Setting) -> Point:
        parts = [(task, writer.samples(task, baseline.options(task, setting))) for task in tasks]
        nats = [sample.kl for sample in samples_of(parts)]
        return Point(setting.get("strength", 0.0), board.benchmark.control(parts, board.meters), nats)

    def trial(setting: Setting, point: Point) -> Trial:
        return Trial(setting, statistics.fmean(map(bool, point.scores)), point.mean_nats)

    plain = tried(PLAIN_BASELINE, {})

    def swept(variant: Setting) -> list[Trial]:
        def measure(strengths: Sequence[float]) -> list[Point]:
            return [tried(baseline, {"strength": strength} | variant) if strength else plain for strength in strengths]

        points = sweep(measure, towards_budgets(budgets, TRIALS // len(baseline.variants))).points
        return [trial({"strength": point.strength} | variant, point) for point in points]

    trials: list[Trial] = []
    for variant in baseline.variants:
        trials += swept(variant) if baseline.sweeps else [trial(variant, tried(baseline, variant))]
    best = best_trials(trials, trial({}, plain).control, budgets)
    return Choice(trials, [each.setting for each in best])


def best_trials(trials: Sequence[Trial], plain_control: float, budgets: Sequence[float]) -> Iterator[Trial]:
    """Yields, for each budget, the best of the trials that are nearest to it.

    Control grows about as the root of the cost, so a trial's gain is scaled down by that where it is over the budget.
    """
    for budget in budgets:
        near = [trial for trial in trials if budget == min(budgets, key=lambda each: distance(trial.nats, each))]
        gains = [(trial.control - plain_control) / math.sqrt(max(trial.nats / budget, 1)) for trial in near]
        if near:
            yield near[gains.index(max(gains))]
