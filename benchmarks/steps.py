"""Times a step of each method, with and without a constraint, beside an earlier release. Keep the machine idle.

    python -m benchmarks.steps --baseline CHECKOUT

It also times a batch of mixed lengths against as many tokens at equal lengths.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

METHODS: dict[str, dict[str, Any]] = {
    "plain": {"method": "plain"},
    "pplm": {"topics": "space", "method": "pplm"},
    "pplm, head": {"heads": "sentiment:very_positive", "method": "pplm"},
    "pplm --fast": {"topics": "space", "fast": True},
    "weighted": {"topics": "space", "method": "weighted"},
    "vector": {"topics": "space", "method": "vector"},
    "guided": {"guides": "sentiment:positive", "method": "guided"},
    "auto": {"guides": "sentiment:positive", "method": "auto"},
    "like": {"like": "A happy story."},
}
RULES: dict[str, dict[str, Any]] = {"none": {}, "require and ban": {"require": "ferry", "ban": "cheap", "particles": 1}}
_ROWS = 8
_SHORT = 6
_LONG = 22
_PROMPTS = 256
_MIXED = (200, 10, 10, 10, 10, 10, 10, 10)


def serve(name: str) -> None:
    """Answers each line of options with the seconds that they take. It uses only names that every release has."""
    import jaxctrl

    jaxctrl.configure_process()
    model = jaxctrl.load_model(name)
    for line in sys.stdin:
        began = time.perf_counter()
        jaxctrl.generate(model=model, stop_at_end=False, **json.loads(line))
        print(time.perf_counter() - began, flush=True)


class Release:
    def __init__(self, checkout: Path, model: str) -> None:
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "USE_TORCH": "0"}
        command = [sys.executable, "-P", __file__, "--serve", "--model", model]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process: Any = subprocess.Popen(command, env=environment, text=True, **pipes)

    def seconds(self, **options: Any) -> float:
        print(json.dumps(options), file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def step_seconds(self, options: dict[str, Any]) -> float:
        """The difference of two lengths leaves out all that is done once."""
        short, long = (self.seconds(prompts="The", samples=_ROWS, length=each, **options) for each in (_SHORT, _LONG))
        return (long - short) / (_LONG - _SHORT)


def compare_steps(ours: Release, theirs: Release, rounds: int) -> None:
    print("| Method | Constraint | Step, ms | The baseline's, ms | Ratio | Range |\n|---|---|---|---|---|---|")
    for method, steering in METHODS.items():
        for rules, constraint in RULES.items():
            pairs = [[each.step_seconds(steering | constraint) for each in (ours, theirs)] for _ in range(rounds + 1)]
            new, old = (1000 * statistics.median(own) for own in zip(*pairs[1:], strict=True))
            ratios = sorted(first / second for first, second in pairs[1:])
            spread = f"{statistics.median(ratios):.2f} | {ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f"| {method} | {rules} | {new:.1f} | {old:.1f} | {spread} |", flush=True)


def compare_lengths(ours: Release, rounds: int) -> None:
    mixed = [_MIXED[index % len(_MIXED)] for index in range(_PROMPTS)]
    equal = [(sum(mixed) + index) // _PROMPTS for index in range(_PROMPTS)]
    batches = [[{"prompt": f"Day {at}:", "length": each} for at, each in enumerate(own)] for own in (mixed, equal)]
    pairs = [[ours.seconds(prompts=prompts) for prompts in batches] for _ in range(rounds + 1)][1:]
    shown = ", ".join(f"{first:.1f} s against {second:.1f} s" for first, second in pairs)
    print(
        f"\nMixed lengths over equal ones: {statistics.median(first / second for first, second in pairs):.2f} ({shown})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.model)
    ours = Release(Path(__file__).parents[1], arguments.model)
    if arguments.baseline:
        compare_steps(ours, Release(arguments.baseline, arguments.model), arguments.rounds)
    compare_lengths(ours, arguments.rounds)


if __name__ == "__main__":
    main()
