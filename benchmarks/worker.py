"""Runs one case in a process of its own, so that its compile time and peak memory are its own."""

import contextlib
import importlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxctrl
from benchmarks import machine
from benchmarks.cases import MIDDLE_STEPS, Case

_FEWEST_STEPS = 2


class _EnoughError(Exception):
    pass


def measure(case: Case, folder: Path, seconds: float) -> dict[str, Any]:
    """The runners tick once when they are loaded, and then after every step."""
    runners = importlib.import_module(f"benchmarks.{case.library}_runners")
    if case.library != "peer":
        jaxctrl.configure_process()
    ticks: list[float] = []

    def tick() -> None:
        ticks.append(time.perf_counter())
        steps = len(ticks) - 2
        is_late = steps >= _FEWEST_STEPS and ticks[-1] - ticks[1] > seconds and case.task != "plain"
        if steps >= MIDDLE_STEPS if case.is_timed_in_the_middle else is_late:
            raise _EnoughError

    with contextlib.suppress(_EnoughError), tempfile.TemporaryDirectory() as scratch:
        if case.task == "finetune":
            runners.finetune(case, folder, tick)
        elif case.is_training:
            runners.train(case, Path(scratch), tick)
        else:
            runners.generate(case, folder, tick)
    first, *steady = np.diff(ticks)
    return {
        "compile_seconds": max(first - np.mean(steady), 0.0),
        "step_seconds": np.mean(steady),
        "steps_timed": len(steady),
        "peak_bytes": runners.device_peak_bytes() or peak_resident_bytes(),
    }


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts from the size of the parent process.
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(
        json.dumps(
            measure(Case(*request["case"]), Path(request["folder"]), request["seconds"])
            if request
            else machine.limits()
        )
    )
