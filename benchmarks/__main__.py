"""Times PPLM and MaskGAN beside their peers, on the devices that it finds. Keep the machine idle."""

import argparse
import fnmatch
import functools
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import cases, first_token, ratios
from benchmarks.cases import Case
from benchmarks.machine import Sweep
from benchmarks.random_model import save_random_model
from jaxctrl import JaxctrlError
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.models import folder as model_folder

_HEADER = ["Case", "Compile, s", "Step, ms", "Steps timed", "Sweeps", "Peak, GB", "Share of limit"]


def python(*arguments: Any, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    return done.stdout


def worker(with_torch: bool = False, **request: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as empty_cache:
        # A user of the JAX cases need not have PyTorch, so transformers is kept from importing it.
        environment = {
            "JAXCTRL_CACHE": empty_cache,
            "USE_TORCH": str(int(with_torch)),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        return json.loads(python("-m", "benchmarks.worker", json.dumps(request), **environment))


def run_case(case: Case, folder: Path, scratch: Path, seconds: float, limits: dict[str, Any]) -> dict[str, Any]:
    """Sweeps are for each token and sample, or for each training step."""
    if case.runner == "ctranslate2" and not (scratch / case.runner).exists():
        script = "import sys; from benchmarks.peer_runners import convert; convert(*sys.argv[1:])"
        python("-c", script, folder, scratch / case.runner, USE_TORCH="1")
    weights = scratch / case.runner if case.runner == "ctranslate2" else folder
    result = worker(with_torch=case.runner in ("generate", "peft"), case=case, folder=str(weights), seconds=seconds)
    if unit := limits.get("sweep_seconds"):
        sweeps = result["step_seconds"] / unit / (1 if case.is_training else case.rows)
        result |= {"sweep_seconds": unit, "sweeps": sweeps, "target": None}
    if not case.is_exact:
        return result
    read, operations = case.least_work(GPT2Config.of(model_folder.read_config(folder)))
    rate = limits["bfloat16_flops" if case.runner == "bfloat16" else "float32_flops"] * limits["devices"]
    return result | {
        "share_of_limit": max(read / limits["bytes_per_second"], operations / rate) / result["step_seconds"]
    }


def table_row(result: dict[str, Any]) -> str:
    if "seconds" in result:
        return f"| {result['case']} | | {1000 * result['seconds']:.0f} | | | | |"
    cells = [
        result["case"],
        f"{result['compile_seconds']:.1f}",
        f"{1000 * result['step_seconds']:.1f}",
        result["steps_timed"],
        f"{result['sweeps']:.3g}" if "sweeps" in result else "",
        f"{result['peak_bytes'] / 1e9:.2f}",
        f"{result['share_of_limit']:.0%}" if "share_of_limit" in result else "",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def one_round(
    arguments: argparse.Namespace, folder: Path, scratch: Path, limits: dict[str, Any]
) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    """Every case, and how to run it."""
    warm, cold, theirs = cases.FIRST_TOKEN
    yield cold, lambda: {"seconds": first_token.steered(folder, Path(tempfile.mkdtemp(dir=scratch)))}
    yield warm, lambda: {"seconds": first_token.steered_again(folder, scratch / "warm")}
    yield theirs, lambda: {"seconds": first_token.with_transformers(folder)}
    yield cases.RANKING, lambda: json.loads(python("-m", "benchmarks.ranking", folder, USE_TORCH="0"))
    for case in cases.CASES + ([] if limits["platform"] == "cpu" else cases.ACCELERATOR_CASES):
        yield case.name, functools.partial(run_case, case, folder, scratch, arguments.seconds, limits)


def benchmark(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    def wanted(name: str) -> bool:
        is_named = any(fnmatch.fnmatch(name, pattern) or name.startswith(f"{pattern}/") for pattern in arguments.only)
        return is_named and (name in ratios.CASE_NAMES or not arguments.targets)

    folder = (
        model_folder.locate(arguments.model) if arguments.model else save_random_model(scratch / "model", cases.MEDIUM)
    )
    limits: dict[str, Any] = worker() | {"cores": os.cpu_count(), "processor": platform.machine()}
    limits |= {"sweep_seconds": Sweep().seconds()} if limits["platform"] == "cpu" else {}
    model = arguments.model or "random weights in GPT-2 medium's shapes"
    print(f"{model} on {json.dumps(limits)}\n\n| {' | '.join(_HEADER)} |\n{'|---' * len(_HEADER)}|", flush=True)
    everything = []
    results = defaultdict(list)
    for _ in range(arguments.rounds):
        for name, run in one_round(arguments, folder, scratch, limits):
            try:
                if wanted(name):
                    everything.append({"case": name} | run())
                    results[name].append(everything[-1])
                    print(table_row(everything[-1]), flush=True)
            except ChildProcessError as error:
                everything.append({"case": name, "error": str(error)})
                print(f"{name} did not run: {error}", file=sys.stderr)
    print("", *ratios.table(results, limits["bfloat16_flops"] > 1.5 * limits["float32_flops"]), sep="\n")
    warm, cold = ([result["seconds"] for result in results[name]] for name in cases.FIRST_TOKEN[:2])
    first = {"first_token_seconds": {"first": cold[0], "second": warm[0], "third": warm[-1]}} if cold and warm else {}
    return {"machine": limits, "model": model, "cases": everything} | first


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--model", help="a hub name or a folder with safetensors (default: random GPT-2 medium)")
    parser.add_argument("--only", nargs="+", default=["*"], help="cases, such as 'topic/jaxctrl/*' or first-token")
    parser.add_argument("--targets", action="store_true", help="only the cases that the targets compare")
    parser.add_argument("--rounds", type=int, default=1, help="run all cases this often, in turn")
    parser.add_argument("--seconds", type=float, default=45, help="stop timing a case after this long")
    parser.add_argument("--json", type=Path, default=Path(time.strftime("runs/benchmark-%Y%m%d-%H%M%S.json")))
    arguments = parser.parse_args()
    if arguments.json.exists():
        parser.error(f"{arguments.json} exists. Choose another --json.")
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            report = benchmark(arguments, Path(scratch))
        except (JaxctrlError, ChildProcessError) as error:
            sys.exit(f"error: {error}")
    arguments.json.write_text(json.dumps(report, indent=1))
    print(f"Wrote {arguments.json}", file=sys.stderr)
    sys.exit(any("error" in case for case in report["cases"]))


if __name__ == "__main__":
    main()
