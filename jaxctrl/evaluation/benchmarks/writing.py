"""A task's samples, in a file for each job, so that a benchmark resumes and its rows share their plain samples."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxctrl.engine import sample_file, sizes
from jaxctrl.engine.runs import Run
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.evaluation.sample_files import StoredSample, read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.io.digests import digest
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.spec import Spec
from jaxctrl.settings import Values
from jaxctrl.version import __version__


class Writer(NamedTuple):
    """Writes a task's samples. `shared` has what every baseline has: the model, the sampling and the `samples`."""

    folder: Path
    shared: Values
    report: StageFn

    def spec(self, options: Values) -> Spec:
        """Returns the spec of a baseline's options."""
        return self._planner(options).spec()

    def samples(self, task: Task, options: Values) -> list[StoredSample]:
        """Writes or resumes the samples. One that ranks gets each prompt until it has kept as many as the others."""
        prompts = task.prompts * math.ceil(self.shared["samples"] / (options.get("keep") or self.shared["samples"]))
        run = Run(self._planner({**options, "log_probs": True}), prompts, wants_scores=False)
        path = self.folder / f"{digest(__version__, run.request(0).spec.record['job'], prompts).short}.jsonl"
        sample_file.write(run, path, lambda now: self.report("Writing", int(now.done), now.total), is_quiet=True)
        return read_samples(path)

    def seconds(self, task: Task, options: Values) -> float:
        """Times a sample that is kept, by the median step of one batch that does not measure `kl`."""
        planner = self._planner(options)
        ticks = [(time.perf_counter(), 0.0)]
        run = Run(planner, task.prompts[: max(sizes.most_rows() // planner.spec().samples, 1)], wants_scores=False)
        kept = list(run.samples(lambda now: ticks.append((time.perf_counter(), now.done))))
        times, shares = np.diff(ticks, axis=0).T
        return float(np.median(times / shares.clip(min=1e-9)) * run.total / len(kept))

    def _planner(self, options: Values) -> Planner:
        return Planner({**self.shared, **options}, is_quiet=True)
