"""A task's samples, in a file for each job, so that a benchmark resumes and its rows share their plain samples."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxctrl.engine import sample_file, sizes
from jaxctrl.engine.runs import Run
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.evaluation.sample_files import StoredSample, read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.io.digests import digest
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.spec import Config
from jaxctrl.version import __version__


class Writer(NamedTuple):
    """`shared` has the options that every way has: the model, the sampling, and the `samples` of each prompt."""

    folder: Path
    shared: Mapping[str, Any]
    report: StageFn

    def config(self, options: Mapping[str, Any]) -> Config:
        return self._planner(options).config({})

    def samples(self, task: Task, options: Mapping[str, Any]) -> list[StoredSample]:
        """A way that ranks is given each prompt several times, until it has kept as many samples as the others."""
        prompts = task.prompts * math.ceil(self.shared["samples"] / (options.get("keep") or self.shared["samples"]))
        run = Run(self._planner({**options, "log_probs": True}), prompts).check()
        path = self.folder / f"{digest(__version__, run.request(0).config.origin['job'], prompts)}.jsonl"
        sample_file.write(run, path, lambda now: self.report("Writing", int(now.done), now.total))
        return read_samples(path)

    def seconds(self, task: Task, options: Mapping[str, Any]) -> float:
        """For each sample that is kept, by the median step of one batch that does not measure `kl`."""
        planner = self._planner(options)
        ticks = [(time.perf_counter(), 0.0)]
        output = planner.config({}).settings.output
        run = Run(planner, task.prompts[: max(sizes.most_rows() // output["samples"], 1)])
        kept = list(run.samples(lambda now: ticks.append((time.perf_counter(), now.done))))
        times, shares = np.diff(ticks, axis=0).T
        return float(np.median(times / shares.clip(min=1e-9)) * sum(run.sizes) / len(kept))

    def _planner(self, options: Mapping[str, Any]) -> Planner:
        return Planner({**self.shared, **options}, wants_scores=False, is_quiet=True)
