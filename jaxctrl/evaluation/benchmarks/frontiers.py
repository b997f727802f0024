"""Tunes each way, records its settings, and only then measures its frontier of control against nats."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import LackError, require
from jaxctrl.evaluation.benchmarks import records
from jaxctrl.evaluation.benchmarks.baselines import (
    PLAIN_BASELINE,
    WITH_AND_WITHOUT_CUT,
    Baseline,
    Setting,
    rivals_of,
    users_baseline,
)
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.choosing import Choice, choose
from jaxctrl.evaluation.benchmarks.contract import Parts, Task
from jaxctrl.evaluation.benchmarks.plot import plot_frontiers
from jaxctrl.evaluation.benchmarks.records import AtEqualCost
from jaxctrl.evaluation.benchmarks.rows import PLAIN, BenchmarkRow, cut_row, means, measured
from jaxctrl.evaluation.metrics.frontiers import mixture
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import digest
from jaxctrl.io.sources import listed
from jaxctrl.io.tables import simple_name
from jaxctrl.models.loading import ModelLike
from jaxctrl.targets.objective import Objective

logger = logging.getLogger(__name__)


class Frontiers(NamedTuple):
    """Each way's points and its control at each budget; their plot; and the file that has them, with the trials."""

    points: list[BenchmarkRow]
    at_equal_cost: list[AtEqualCost]
    plot: Path
    file: Path


def run_frontiers(
    name: str,
    out: str | Path,
    *,
    data: str | Path | None = None,
    size: str = "full",
    prompts: int | None = None,
    only: str | None = None,
    rivals: str | Sequence[str] = (),
    train: str | Path | None = None,
    perplexity_model: ModelLike | None = None,
    on_progress: StageFn | None = None,
    **options: object,
) -> Frontiers:
    """Sweeps a method's strength, and compares it with its rivals at equal cost. The same call resumes.

    Args:
        name: As for `run_benchmark`.
        out: As for `run_benchmark`.
        data: As for `run_benchmark`.
        size: As for `run_benchmark`.
        prompts: As for `run_benchmark`.
        only: Run only the rows whose task has this text in its name. Without it, the small size draws the first alone.
        rivals: Those to tune and run here, or `all`. Any others recorded with the same model and settings are added.
        train: As for `run_benchmark`.
        perplexity_model: As for `run_benchmark`.
        on_progress: As for `run_benchmark`.
        **options: As for `run_benchmark`, less `strength`.
    """
    require("strength" not in options, "A frontier finds its own strengths. Leave it out, or call run_benchmark.")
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
    tuning = board.rows("tune", only)
    tuning = dict(list(tuning.items())[:1]) if board.is_small and not only else tuning
    ways = {row: _ways(board, tasks[0], rivals) for row, tasks in tuning.items()}
    choices = {row: {way.name: choose(board, tuning[row], way) for way in ways[row]} for row in tuning}
    chosen = records.of_choices(choices)
    path = board.out / f"{name}-{digest(chosen).short}.choices.json"
    write_atomically(path, json.dumps(chosen, indent=1).encode())
    logger.info("The settings are chosen, and recorded in %s. The reporting split comes next.", path)

    points: list[BenchmarkRow] = []
    at_equal_cost: list[AtEqualCost] = []
    reported: dict[str, list[Task]] = {}
    for row, tasks in board.rows("report", None).items():
        if (tuned := tasks[0].checks or row) in tuning:
            reported[row] = tasks
            table = _Table(board, tasks)
            for way in ways[tuned]:
                table.add(way, choices[tuned][way.name], is_own=way is ways[tuned][0])
            points += table.points
            at_equal_cost += table.at_equal_cost
    record = records.with_recorded(name, records.Record.of(board, reported, chosen, points, at_equal_cost))
    file = records.write(record, board.out, name)
    plot = file.with_suffix(".png")
    plot_frontiers(record, board.benchmark.control_title, plot)
    points = [BenchmarkRow(**row) for row in record.points]
    return Frontiers(points, [AtEqualCost(**row) for row in record.at_equal_cost], plot, file)


def _ways(board: Board, task: Task, rivals: str | Sequence[str]) -> list[Baseline]:
    """Returns the baselines to run, with the user's first."""
    known = rivals_of(board, task)
    names = [simple_name(name).replace("_", "-") for each in listed(rivals) for name in each.split(",") if name.strip()]
    for name in names:
        require(name in (*known, "all"), f"{name!r} is no rival here. Choose all, or from: {', '.join(known)}.")
    others = [way for name, way in known.items() if name in names or "all" in names]
    if any(way.name != "asking" for way in others) and "heads" in task.targets:
        require(board.labelled, "The rivals learn from labelled text. Give --train a file of it, such as reviews.")
    own = users_baseline(board, task)
    options = own.options(task, {})
    spec = board.writer.spec(own.options(task, {"strength": 2.0}))
    has_guide_cut = spec.cut == spec.guide_candidates and "guide_candidates" not in options
    try:
        spec.kind.build(spec, Objective(spec.reader, spec.uses))
        sweeps = spec.kind.steers or spec.particles > 1
    except LackError:  # A method of the user's that has no strength.
        sweeps = False
    return [own._replace(variants=WITH_AND_WITHOUT_CUT if has_guide_cut else ({},), sweeps=sweeps), *others]


class _Table:
    """The report of one row of tasks."""

    def __init__(self, board: Board, tasks: Sequence[Task]) -> None:
        self._board = board
        self._tasks = tasks
        self._cuts = {0}
        self._plain = self._written(PLAIN_BASELINE, {})
        self.points = [measured(board, PLAIN, self._plain, self._plain)]
        self.at_equal_cost: list[AtEqualCost] = []

    def add(self, way: Baseline, choice: Choice, is_own: bool) -> None:
        """Adds a baseline's frontier. The user's also has a point with its settings as they were given."""
        if self._tasks[0].checks:
            self._point(way, choice.settings[-1])
            return
        frontier = [(0.0, self._plain), *(self._point(way, setting) for setting in choice.settings)]
        self.at_equal_cost += self._at_budgets(way.name, frontier)
        if is_own and way.sweeps:
            self._point(way._replace(name=f"{way.name}{records.UNTUNED}"), {})

    def _point(self, way: Baseline, setting: Setting) -> tuple[float, Parts]:
        board = self._board
        parts = self._written(way, setting)
        if (cut := board.writer.spec(way.options(self._tasks[0], setting)).cut) not in self._cuts:
            self._cuts.add(cut)
            self.points += cut_row(board, cut, self._plain)
        self.points.append(row := measured(board, way.name, parts, self._plain, setting))
        return row.nats or 0.0, parts

    def _written(self, way: Baseline, setting: Setting) -> Parts:
        return [(task, self._board.writer.samples(task, way.options(task, setting))) for task in self._tasks]

    def _at_budgets(self, way: str, frontier: Sequence[tuple[float, Parts]]) -> Iterator[AtEqualCost]:
        board = self._board
        costs = [nats for nats, _ in frontier]
        shares = [means(board.benchmark.control(own, board.meters), own) for _, own in frontier]
        prompts = [prompt for prompt in shares[0] if all(prompt in own for own in shares)]
        for budget in board.benchmark.budgets:
            weights = mixture(costs, budget)
            mixed = [sum(weight * own[each] for weight, own in zip(weights, shares, strict=True)) for each in prompts]
            control = with_intervals({"control": bootstrap(mixed, prompts)})
            yield AtEqualCost(task=self._tasks[0].row, way=way, budget=budget, nats=min(budget, max(costs)), **control)
