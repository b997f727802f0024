"""Prints what each program would do on an H100. The figures are compiled, and none is measured."""

import argparse
import fnmatch
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax

from benchmarks import cases
from benchmarks.compiled import h100, jobs, large
from benchmarks.compiled.counts import Counts, Module
from benchmarks.compiled.h100 import Job

_LIMITS = Path(__file__).with_name("limits.json")
_LIMITED = ("kernels", "waits", "copied", "exchanged")
_QUICK = ("plain, 32 rows", "pplm, topic, 10 rows")

_JOBS: dict[str, Callable[[], Job]] = jobs.JOBS | {
    "8B, plain, 32 rows": functools.partial(large.step, "plain", 32),
    "8B, guided, 32 rows": functools.partial(large.step, "guided", 32),
    "8B, pplm, 22 rows": functools.partial(large.step, "pplm", 22),
    "8B, plain, 32 rows, 8 shards": functools.partial(large.step, "plain", 32, cards=8),
}
_COLUMNS = (
    "Program",
    "Kernels",
    "Waits",
    "Copied, GB",
    "Memory, GB",
    "Least ms",
    "Largest exchange, MB",
    "Compiling, s",
)


class Result(NamedTuple):
    """A program's counts, its memory on each card with its arguments, and the time that it took to compile."""

    counts: Counts
    memory: int
    seconds: float


def result_of(job: Job) -> Result:
    program, seconds = h100.compiled(job)
    memory = program.memory_analysis()
    assert memory is not None
    fresh = memory.output_size_in_bytes - memory.alias_size_in_bytes + memory.temp_size_in_bytes
    return Result(Module(program.as_text() or "").counts(), memory.argument_size_in_bytes + fresh, seconds)


def print_row(name: str, result: Result) -> None:
    counts = result.counts
    cells = [
        name,
        f"{counts.kernels:,}",
        str(counts.waits),
        f"{counts.copied / 1e9:.3f}",
        f"{result.memory / 1e9:.1f}",
        f"{1000 * counts.traffic / h100.BYTES_A_SECOND:.2f}",
        f"{counts.exchanged / 1e6:.1f}" if counts.exchanged else "",
        f"{result.seconds:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_iteration(discriminator: Result, generator: Result) -> None:
    counts = generator.counts.plus(discriminator.counts, cases.DISCRIMINATOR_STEPS)
    memory = max(discriminator.memory, generator.memory)
    print_row("maskgan, a whole iteration", Result(counts, memory, discriminator.seconds + generator.seconds))


def faults_of(name: str, result: Result, limits: dict[str, int]) -> list[str]:
    """Names each count that is above its limit, and says if the program does not fit a card."""
    counts = result.counts._asdict()
    faults = [
        f"{name}: {kind} rose from {most:,} to {counts[kind]:,}."
        for kind, most in limits.items()
        if counts[kind] > most
    ]
    if result.memory > h100.MEMORY_BYTES:
        faults.append(f"{name} does not fit one card.")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the programs with such names")
    parser.add_argument("--quick", dest="only", action="store_const", const=_QUICK, help="the two that CI checks")
    parser.add_argument("--record", action="store_true", help="make today's counts the limits")
    arguments = parser.parse_args()
    names = [name for name in _JOBS if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)]
    if not names:
        sys.exit(f"No program has such a name. Choose from: {'; '.join(_JOBS)}.")

    jax.config.update("jax_platforms", "cpu")
    limits = json.loads(_LIMITS.read_text())
    results = {}
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    with h100.accelerator_layout():
        for name in names:
            results[name] = result_of(_JOBS[name]())
            print_row(name, results[name])
    if results.keys() >= {jobs.DISCRIMINATOR, jobs.GENERATOR}:
        print_iteration(results[jobs.DISCRIMINATOR], results[jobs.GENERATOR])

    if arguments.record:
        limits |= {name: {kind: getattr(result.counts, kind) for kind in _LIMITED} for name, result in results.items()}
        _LIMITS.write_text(json.dumps(limits, indent=1) + "\n")
    if faults := [fault for name, result in results.items() for fault in faults_of(name, result, limits[name])]:
        sys.exit("\n".join([*faults, "If that is meant, run it again with --record."]))


if __name__ == "__main__":
    main()
