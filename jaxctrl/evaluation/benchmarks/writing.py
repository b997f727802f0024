"""A task's samples, plain or steered, in a file for each job."""

import dataclasses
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
from jaxctrl.generation import api
from jaxctrl.generation.batches import Progress
from jaxctrl.generation.job import Job
from jaxctrl.generation.options import Sampling, Targets, Trained
from jaxctrl.generation.request import prepare
from jaxctrl.models.loading import as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.atomic import write_atomically
from jaxctrl.support.stored import parse_stored

_AIMS = (*Targets.__annotations__, "like", "unlike", *Trained.__annotations__)
_SHARED_WITH_PLAIN = (*Sampling.__annotations__, "length", "length_includes_prompt", "chat", "system", "seed")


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
        return as_pretrained(self.settings["model"], backward=self.settings.get("method") == "pplm", **self.loading)

    def plain(self, task: Task, request: str = "") -> Written:
        """The `request` follows each prompt, and is then taken out again, so that no judge sees it."""
        shared = {name: value for name, value in self.settings.items() if name in _SHARED_WITH_PLAIN}
        options = shared | {"method": "plain", "samples": self.settings.get("keep") or self.settings["samples"]}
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
        method = self.settings.get("method", "auto")
        if not aims and isinstance(method, str) and not self.settings.get("control"):
            aims = dict(task.targets)
            if "heads" in aims:
                del aims["guides" if method in ("pplm", "weighted") else "heads"]
        rest = {name: value for name, value in self.settings.items() if name not in self.loading}
        return self._written(task.prompts, ({} if rest.get("control") else {"method": method}) | rest | aims)

    def _written(self, prompts: list[str], options: dict[str, Any]) -> Written:
        job = dataclasses.replace(prepare(prompts, options | {"model": self.model}), wants_scores=False)
        path = self.folder / f"{job.origin['job']}.jsonl"
        if path not in self._done:  # Tasks with the same prompts share their plain samples.
            self._done[path] = self._timed(job, path)
        return self._done[path]

    def _timed(self, job: Job, path: Path) -> Written:
        ticks = []

        def tick(now: Progress) -> None:
            ticks.append((time.perf_counter(), now.done))
            self.report("Writing", int(now.done), now.total)

        api.write(job, path, tick)
        samples, timing = read_samples(path), path.with_suffix(".seconds")
        if len(ticks) > 1 and not timing.exists():
            seconds = np.median(np.divide(*np.diff(ticks, axis=0).T)) * job.rows / len(samples)
            write_atomically(timing, json.dumps(float(seconds)).encode())
        if not timing.exists():
            return Written(samples)
        return Written(samples, parse_stored(float, timing.read_bytes(), f"{timing} is damaged. Delete it."))
