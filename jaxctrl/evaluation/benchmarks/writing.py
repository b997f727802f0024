"""A task's samples, plain or steered, in a file for each job."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.evaluation.sample_files import StoredSample, read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.generation import sample_file
from jaxctrl.generation.planner import Planner
from jaxctrl.generation.runs import Progress, Run
from jaxctrl.methods.auto import AUTO
from jaxctrl.methods.contract import ByAttribute
from jaxctrl.methods.plain import PlainKind
from jaxctrl.methods.table import METHODS
from jaxctrl.models.loading import as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.settings.sections import Sampling
from jaxctrl.support.atomic import write_atomically
from jaxctrl.support.digests import digest
from jaxctrl.support.stored import parse_stored
from jaxctrl.targets.options import Targets
from jaxctrl.version import __version__

_AIMS = (*Targets.__annotations__, "adapter", "code")
_SHARED_WITH_PLAIN = (
    *Sampling.__annotations__, "length", "length_includes_prompt", "chat", "system", "seed",
    "token_healing", "start_token",
)  # fmt: skip


class Written(NamedTuple):
    """`seconds` is for each sample that is kept, by the median step. It leaves out compiling and the prompts."""

    samples: Sequence[StoredSample]
    seconds: float | None = None


class Writer:
    def __init__(self, folder: Path, settings: Mapping[str, Any], report: StageFn) -> None:
        self.folder, self.settings, self.report = folder, settings, report
        self.loading = {name: settings[name] for name in ("backend", "dtype", "shards") if name in settings}
        self._done: dict[Path, Written] = {}

    @functools.cached_property
    def model(self) -> Pretrained:
        return as_pretrained(self.settings["model"], **self.loading)

    def plain(self, task: Task, request: str = "") -> Written:
        """The `request` follows each prompt, and is then taken out again, so that no judge sees it."""
        shared = {name: value for name, value in self.settings.items() if name in _SHARED_WITH_PLAIN}
        options = shared | {"method": PlainKind.name, "samples": self.settings.get("keep") or self.settings["samples"]}
        samples, seconds = self._written([prompt + request for prompt in task.prompts], options)
        prompts = [(sample.prompt or "").removesuffix(request) for sample in samples]
        bare = [
            each._replace(text=own + each.continuation, prompt=own) for each, own in zip(samples, prompts, strict=True)
        ]
        return Written(bare, seconds)

    def steered(self, task: Task) -> Written:
        def filled(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(filled, given))
            return str(given).replace("{label}", task.label) if isinstance(given, str | Path) else given

        aims = {name: filled(given) for name, given in self.settings.items() if name in _AIMS and given}
        method = self.settings.get("method", AUTO)
        if not aims and isinstance(method, str) and not self.settings.get("control"):
            aims = dict(task.targets)
            if "heads" in aims:
                del aims["guides" if isinstance(METHODS.get(method), ByAttribute) else "heads"]
        rest = {name: value for name, value in self.settings.items() if name not in self.loading}
        return self._written(task.prompts, ({} if rest.get("control") else {"method": method}) | rest | aims)

    def _written(self, prompts: list[str], options: dict[str, Any]) -> Written:
        run = Run(Planner(options | {"model": self.model}, wants_scores=False), prompts).check()
        path = self.folder / f"{digest(__version__, run.request(0).config.origin['job'], prompts)}.jsonl"
        if path not in self._done:  # Tasks with the same prompts share their plain samples.
            self._done[path] = self._timed(run, path)
        return self._done[path]

    def _timed(self, run: Run, path: Path) -> Written:
        ticks = []

        def tick(now: Progress) -> None:
            ticks.append((time.perf_counter(), now.done))
            self.report("Writing", int(now.done), now.total)

        sample_file.write(run, path, tick)
        samples, timing = read_samples(path), path.with_suffix(".seconds")
        if len(ticks) > 1 and not timing.exists():
            times, shares = np.diff(ticks, axis=0).T
            seconds = np.median(times / shares.clip(min=1e-9)) * sum(run.sizes) / len(samples)
            write_atomically(timing, json.dumps(float(seconds)).encode())
        if not timing.exists():
            return Written(samples)
        return Written(samples, parse_stored(float, timing.read_bytes(), f"{timing} is damaged. Delete it."))
