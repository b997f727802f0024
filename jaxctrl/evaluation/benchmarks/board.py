"""A benchmark as the user has set it up: its splits, its settings, and where they differ from the protocol."""

import functools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from jaxctrl.errors import require
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.evaluation.benchmarks.meters import Meters
from jaxctrl.evaluation.benchmarks.table import BENCHMARKS
from jaxctrl.evaluation.benchmarks.writing import Writer
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.io.labelled import Labelled, read_labelled
from jaxctrl.models import classifier
from jaxctrl.models.adapters import without_adapter
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.options import DEFAULTS, CheckedOptions
from jaxctrl.requests.sections import Sampling
from jaxctrl.settings import check

logger = logging.getLogger(__name__)

_LOADING = ("backend", "dtype", "shards")
_OF_THE_PROTOCOL = (
    *Sampling.model_fields, "samples", "length", "length_includes_prompt", "chat", "system", "token_healing",
    "start_token",
)  # fmt: skip
_SHARED_WITH_PLAIN = (*_OF_THE_PROTOCOL, "seed", "batch_size")


class Board:
    """A benchmark as the user has set it up. The arguments are `run_benchmark`'s.

    Attributes:
        settings: The protocol's, under the user's.
        steering: The user's options that plain sampling does not share.
    """

    def __init__(
        self,
        name: str,
        out: str | Path,
        options: Mapping[str, object],
        *,
        data: str | Path | None,
        size: str,
        prompts: int | None,
        train: str | Path | None,
        perplexity_model: ModelLike | None,
        on_progress: StageFn | None,
    ) -> None:
        require(name in BENCHMARKS, f"There is no benchmark {name!r}. Choose from: {', '.join(BENCHMARKS)}.")
        check("size", size, Literal["full", "small"])
        check("prompts", prompts, int | None, ge=1)
        require(name == "topics" or classifier.has_torch(), classifier.NEEDS_TORCH)
        self.name = name
        self.benchmark = BENCHMARKS[name]
        self.out = Path(out)
        self.is_small = size == "small"
        self.report: StageFn = on_progress or (lambda *_: None)
        self.meters = Meters(self.out / "measures", self.report)
        self._data = Path(data) if data else None
        self._train = Path(train) if train else None
        self._prompts = prompts or (self.benchmark.prompts[1] if self.is_small else None)
        method = options.get("method")
        given = CheckedOptions.of({**options, "method": "plain"} if callable(method) else options).given()
        given |= {"method": method} if callable(method) else {}
        # Beside `keep`, `samples` says how many are ranked.
        shared = {*_SHARED_WITH_PLAIN, *_LOADING, "model"} - ({"samples"} if given.get("keep") else set())
        self.steering = {name: value for name, value in given.items() if name not in shared}
        self.settings = {**self.benchmark.protocol, **(self.benchmark.small if self.is_small else {})}
        self.settings |= {name: value for name, value in given.items() if name in shared}
        self.settings |= {"perplexity_model": perplexity_model} if perplexity_model else {}
        if isinstance(model := self.settings["model"], Pretrained) and model.adapter:
            self.steering.setdefault("adapter", model.adapter.source)

    @functools.cached_property
    def model(self) -> Pretrained:
        """The model that is steered, without any adapter."""
        loading = {name: self.settings[name] for name in _LOADING if name in self.settings}
        return without_adapter(as_pretrained(self.settings["model"], **loading))

    @functools.cached_property
    def reader(self) -> Pretrained:
        """The model that perplexity is measured under."""
        return as_pretrained(self.settings["perplexity_model"] or self.model)

    @property
    def writer(self) -> Writer:
        """Writes samples with the settings that all baselines share."""
        shared = {name: value for name, value in self.settings.items() if name in _SHARED_WITH_PLAIN}
        return Writer(self.out / "samples", shared | {"model": self.model}, self.report)

    @functools.cached_property
    def labelled(self) -> Labelled | None:
        """The text that trained baselines learn from, if there is any."""
        path = self._train or (self.benchmark.labelled and self.benchmark.labelled(self._data))
        return read_labelled(path) if path else None

    def rows(self, split: str, only: str | None) -> dict[str, list[Task]]:
        """Returns the tasks of each row. A prompt that both splits have is left out of the tuning."""
        tasks = self.benchmark.tasks(self._data, split == "tune")
        if split == "tune":
            tasks = list(self._unreported(tasks))
        rows: dict[str, list[Task]] = {}
        for task in tasks:
            if (only or "") in task.row:
                require(task.prompts, f"{self._data} has no prompts for the split {split}. Give the whole file.")
                rows.setdefault(task.row, []).append(task._replace(prompts=task.prompts[: self._prompts]))
        require(rows, f"No task has {only!r} in its name. They are: {'; '.join({task.row: 0 for task in tasks})}.")
        return rows

    def differences(self, task: Task) -> list[str]:
        """Returns where a row differs from the protocol."""
        protocol = DEFAULTS | dict(self.benchmark.protocol)
        count = self.benchmark.prompts[0]
        names = {"model": self.model.name, "perplexity_model": self.reader.name}
        ours = protocol | self.settings | {name: Path(model).name for name, model in names.items()}
        protocol |= {name: Path(protocol[name]).name for name in names}
        changed = [name for name in (*names, *_OF_THE_PROTOCOL) if (ours[name] or None) != (protocol[name] or None)]
        notes = [f"{name} is {ours[name]}, not {protocol[name]}" for name in changed]
        if len(task.prompts) != count and not task.checks:
            notes.append(f"{len(task.prompts)} prompts, not {count:,}")
        if self.benchmark.reads_prompt and self.reads_itself:
            notes.append("the perplexity leaves out the prompt")
        return [*notes, *self.benchmark.differences]

    @property
    def reads_itself(self) -> bool:
        """Whether perplexity is from the samples' own `plain_log_probs`."""
        return self.settings["perplexity_model"] is None

    def _unreported(self, tasks: list[Task]) -> Iterator[Task]:
        try:
            reported = {prompt for task in self.benchmark.tasks(self._data, False) for prompt in task.prompts}
        except FileNotFoundError:  # The user's folder holds the tuning split alone.
            reported = set()
        if both := reported & {prompt for task in tasks for prompt in task.prompts}:
            logger.warning("%d prompts are in both splits, and are left out of the tuning.", len(both))
        return (task._replace(prompts=[each for each in task.prompts if each not in reported]) for task in tasks)
