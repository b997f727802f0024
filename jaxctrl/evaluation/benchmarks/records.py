"""The file of a benchmark's frontiers. Those that the manual shows ship in `recorded`, for a user's to stand beside."""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.choosing import Choice
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import Digest, digest
from jaxctrl.io.results import Result
from jaxctrl.io.resuming import Contents, differences
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.settings import Values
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
    """A file of frontiers. `setup` has the model's fingerprint and the shared settings, and `prompts` their hashes."""

    format: int
    version: str
    setup: Values
    prompts: dict[str, str]
    choices: list[Values]
    points: list[Values]
    at_equal_cost: list[Values]

    @classmethod
    def of(
        cls,
        board: Board,
        rows: Mapping[str, Sequence[Task]],
        choices: list[Values],
        points: Sequence[Values],
        at_equal_cost: Sequence[Values],
    ) -> Self:
        """Makes the record of a run."""
        shared = {name: value for name, value in board.writer.shared.items() if name not in ("seed", "batch_size")}
        setup = shared | {"model": board.model.fingerprint, "perplexity_model": board.reader.fingerprint}
        prompts: dict[str, str] = {row: digest([task.prompts for task in tasks]) for row, tasks in rows.items()}
        return cls(FORMAT, __version__, setup, prompts, choices, list(points), list(at_equal_cost))

    def has_setup_of(self, earlier: Self) -> bool:
        """Tells whether a record of any release had the same models and settings."""
        models = {name: Contents(self.setup[name], name) for name in ("model", "perplexity_model")}
        return not any(differences(earlier.setup, self.setup | models))


def of_choices(choices: Mapping[str, Mapping[str, Choice]]) -> list[Values]:
    """Returns the choices of each row and baseline, as a file holds them."""
    return [
        {"task": row, "way": way, "chosen": choice.settings, "trials": [trial._asdict() for trial in choice.trials]}
        for row, of_ways in choices.items()
        for way, choice in of_ways.items()
    ]


def read(path: Path) -> Record:
    """Reads a file of frontiers."""
    damaged = f"{path} is damaged. Restore it from a copy."
    return parse_versioned(Record, read_text(path), damaged, source=path, field="format", newest=FORMAT)


def write(record: Record, folder: Path, name: str) -> Path:
    """Writes a record under a hash of its content, with a line for each row."""

    def spelt(value: object) -> str:
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if isinstance(value, list) else json.dumps(value)

    fields = json.loads(json.dumps(vars(record)), parse_float=lambda number: float(f"{float(number):.4g}"))
    text = "{\n" + ",\n".join(f'"{field}": {spelt(value)}' for field, value in fields.items()) + "\n}\n"
    path = folder / f"{name}-{digest(text).short}.json"
    write_atomically(path, text.encode())
    return path


def with_recorded(name: str, own: Record) -> Record:
    """Adds the recorded ways that were not run here, if they had the same model and settings."""
    path = RECORDED / f"{name}.json"
    recorded = read(path) if path.exists() else None
    if recorded is None or not own.has_setup_of(recorded) or next(iter(recorded.prompts)) not in own.prompts:
        logger.info("No rival is recorded for this task, model and settings. --rivals runs them here.")
        return own
    has = {(row["task"], row["way"]) for row in own.points}

    def added(rows: list[Values]) -> list[Values]:
        return [row for row in rows if row["task"] in own.prompts and (row["task"], row["way"]) not in has]

    def marked(row: Values) -> Values:
        is_alike = Digest(own.prompts[row["task"]]).matches(recorded.prompts[row["task"]])
        return row | {
            "differs": [*row["differs"], "recorded earlier" if is_alike else "recorded earlier, on other prompts"]
        }

    return dataclasses.replace(
        own,
        choices=own.choices + added(recorded.choices),
        points=own.points + list(map(marked, added(recorded.points))),
        at_equal_cost=own.at_equal_cost + added(recorded.at_equal_cost),
    )
