"""The file of a benchmark's frontiers. Those that the manual shows ship in `recorded`, for a user's to stand beside."""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.choosing import Choice
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import digest
from jaxctrl.io.results import Result
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

FORMAT = 1
UNTUNED = ", untuned"
RECORDED = Path(__file__).with_name("recorded")


class AtEqualCost(Result):
    """A way's control within a budget. `nats` is less than that where the way has no point that costs as much."""

    task: str
    way: str
    budget: float
    nats: float
    control: float
    intervals: dict[str, list[float] | None]


@dataclasses.dataclass
class Record:
    """`setup` has the model's fingerprint and the shared settings, and `prompts` a hash of each task's."""

    format: int
    version: str
    setup: dict[str, Any]
    prompts: dict[str, str]
    choices: list[dict[str, Any]]
    points: list[dict[str, Any]]
    at_equal_cost: list[dict[str, Any]]

    @classmethod
    def of(cls, board: Board, rows: Mapping[str, Sequence[Task]], *tables: Any) -> Self:
        shared = {name: value for name, value in board.writer.shared.items() if name not in ("seed", "batch_size")}
        setup = shared | {"model": board.model.fingerprint, "perplexity_model": board.reader.fingerprint}
        prompts = {row: digest([task.prompts for task in tasks]) for row, tasks in rows.items()}
        return cls(FORMAT, __version__, setup, prompts, *tables)


def of_choices(choices: Mapping[str, Mapping[str, Choice]]) -> list[dict[str, Any]]:
    return [
        {"task": row, "way": way, "chosen": choice.settings, "trials": [trial._asdict() for trial in choice.trials]}
        for row, of_ways in choices.items()
        for way, choice in of_ways.items()
    ]


def read(path: Path) -> Record:
    damaged = f"{path} is damaged. Restore it from a copy."
    return parse_versioned(Record, read_text(path), damaged, source=path, field="format", newest=FORMAT)


def write(record: Record, folder: Path, name: str) -> Path:
    """Under a hash of its content, with a line for each row."""

    def spelt(value: Any) -> str:
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if isinstance(value, list) else json.dumps(value)

    fields = json.loads(json.dumps(vars(record)), parse_float=lambda number: float(f"{float(number):.4g}"))
    text = "{\n" + ",\n".join(f'"{field}": {spelt(value)}' for field, value in fields.items()) + "\n}\n"
    write_atomically(path := folder / f"{name}-{digest(text)}.json", text.encode())
    return path


def with_recorded(name: str, own: Record) -> Record:
    """Adds the recorded ways that were not run here, if they had the same model and settings."""
    path = RECORDED / f"{name}.json"
    recorded = read(path) if path.exists() else None
    if recorded is None or recorded.setup != own.setup or next(iter(recorded.prompts)) not in own.prompts:
        logger.info("No rival is recorded for this task, model and settings. --rivals runs them here.")
        return own
    has = {(row["task"], row["way"]) for row in own.points}

    def added(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [row for row in rows if row["task"] in own.prompts and (row["task"], row["way"]) not in has]

    def marked(row: dict[str, Any]) -> dict[str, Any]:
        is_alike = recorded.prompts[row["task"]] == own.prompts[row["task"]]
        return row | {"differs": [*row["differs"], "recorded earlier" + ", on other prompts" * (not is_alike)]}

    return dataclasses.replace(
        own,
        choices=own.choices + added(recorded.choices),
        points=own.points + list(map(marked, added(recorded.points))),
        at_equal_cost=own.at_equal_cost + added(recorded.at_equal_cost),
    )
