"""Runs the traces, the quick tests and the benchmark on the device at hand, offline, and writes one report."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_PYTEST = ("-m", "pytest", "-q", "--tb=short")
TRACES = (*_PYTEST, "-m", "not slow", "tests/engine/test_traces.py")
CASES = ("plain/jaxctrl/10", "topic/jaxctrl/1", "topic/jaxctrl/10", "adversarial/jaxctrl")
_DEVICES = "import jax; print('jax', jax.__version__, *(device.device_kind for device in jax.devices()))"
# Several processes share the device, and each would take most of its memory.
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
_MOST_WORKERS = 8


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    output: str


def attempt(arguments: Sequence[str], seconds: float) -> Outcome:
    """Runs Python. Once the time is up, it ends with all that it started."""
    began = time.monotonic()
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, env=os.environ | _ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        start_new_session=True,
    ) as process:  # fmt: skip
        try:
            output, _ = process.communicate(timeout=max(seconds, 0))
            verdict = "failed" if process.returncode else "passed"
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            verdict = "ran out of time"
            output, _ = process.communicate()
    return Outcome(verdict, time.monotonic() - began, output)


def check(parts: Mapping[str, Sequence[str]], seconds: float, report: Path) -> bool:
    """Each part has the time that the earlier ones left."""
    deadline = time.monotonic() + seconds
    verdicts = set()
    with report.open("x") as file:
        for name, arguments in parts.items():
            outcome = attempt(arguments, deadline - time.monotonic())
            print(title := f"{name}: {outcome.verdict}, in {outcome.seconds:.0f} s", flush=True)
            print(f"## {title}\n\n```\n{outcome.output}\n```\n", file=file, flush=True)
            verdicts.add(outcome.verdict)
    return verdicts == {"passed"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check", description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="only fetch what the traces need, by running them")
    parser.add_argument("--minutes", type=float, default=10, help="stop after this long")
    parser.add_argument("--out", type=Path, default=Path(time.strftime("runs/accelerator-%Y%m%d-%H%M%S.md")))
    arguments = parser.parse_args()
    if arguments.prepare:
        sys.exit(subprocess.call([sys.executable, *TRACES]))
    report = arguments.out
    report.parent.mkdir(exist_ok=True)
    workers = str(min(os.cpu_count() or 1, _MOST_WORKERS))
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            "Devices": ("-c", _DEVICES),
            "Traces": TRACES,
            "Benchmark": ("-m", "benchmarks", "--only", *CASES, "--seconds", "3", "--json", f"{scratch}/cases.json"),
            "Tests": (*_PYTEST, "-n", workers, "-m", "not slow and not thorough and not download"),
        }
        has_passed = check(parts, 60 * arguments.minutes, report)
    print(f"Wrote {report}", file=sys.stderr)
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
