"""Times PPLM and MaskGAN beside PyTorch baselines, on the devices that it finds. Keep the machine idle."""

import argparse
import fnmatch
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import cases
from benchmarks.cases import Case
from benchmarks.machine import Sweep
from benchmarks.random_model import save_random_model
from jaxctrl import JaxctrlError
from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.models import folder as model_folder

_HEADER = ["Case", "Compile, s", "Step, ms", "Steps timed", "Sweeps", "Target", "Peak, GB", "Share of limit"]


def python(*arguments: Any, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=inherited | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise ChildProcessError(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    return done.stdout


def worker(**request: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as empty_cache:
        # A user of the JAX cases need not have PyTorch, so transformers is kept from importing it.
        environment = {"JAXCTRL_CACHE": empty_cache, "USE_TORCH": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return json.loads(python("-m", "benchmarks.worker", json.dumps(request), **environment))


def run_case(case: Case, folder: Path, seconds: float, limits: dict[str, Any], sweep: Sweep | None) -> dict[str, Any]:
    """Sweeps are for each token and sample, or for each training step. The unit is measured around the case."""
    before = sweep.seconds() if sweep else None
    result: dict[str, Any] = {"case": case.name} | worker(case=case, folder=str(folder), seconds=seconds)
    if sweep and before:
        unit = statistics.mean([before, sweep.seconds()])
        sweeps = result["step_seconds"] / unit / (1 if case.is_training else case.rows)
        result |= {"sweep_seconds": unit, "sweeps": sweeps, "target": case.target}
    if not case.is_exact:
        return result
    read, operations = case.least_work(GPT2Config.of(model_folder.read_config(folder)))
    rate = limits["bfloat16_flops" if case.runner == "bfloat16" else "float32_flops"] * limits["devices"]
    return result | {
        "share_of_limit": max(read / limits["bytes_per_second"], operations / rate) / result["step_seconds"]
    }


def first_token_seconds(folder: Path, scratch: Path) -> dict[str, float]:
    """The whole command, from starting Python to printing one token: with nothing compiled, and again."""
    (scratch / "words").write_text("a\nan\nat")
    command = [
        "-m",
        "jaxctrl",
        "generate",
        "a",
        "--model",
        folder,
        "--topic",
        scratch / "words",
        "--preset",
        "paper-topic",
    ]
    seconds = {}
    for run in ("first", "second", "third"):
        start = time.perf_counter()
        python(*command, "--samples", 1, "--length", 1, JAXCTRL_CACHE=str(scratch))
        seconds[run] = round(time.perf_counter() - start, 1)
    return seconds


def table_row(result: dict[str, Any]) -> str:
    cells = [
        result["case"],
        f"{result['compile_seconds']:.1f}",
        f"{1000 * result['step_seconds']:.1f}",
        result["steps_timed"],
        f"{result['sweeps']:.3g}" if "sweeps" in result else "",
        result.get("target") or "",
        f"{result['peak_bytes'] / 1e9:.2f}",
        f"{result['share_of_limit']:.0%}" if "share_of_limit" in result else "",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def benchmark(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    def wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)

    folder = (
        model_folder.locate(arguments.model) if arguments.model else save_random_model(scratch / "model", cases.MEDIUM)
    )
    limits = worker() | {"cores": os.cpu_count(), "processor": platform.machine()}
    on_cpu = limits["platform"] == "cpu"
    report: dict[str, Any] = {
        "machine": limits,
        "model": arguments.model or "random weights in GPT-2 medium's shapes",
        "cases": [],
    }
    print(
        f"{report['model']} on {json.dumps(limits)}\n\n| {' | '.join(_HEADER)} |\n{'|---' * len(_HEADER)}|", flush=True
    )
    sweep = Sweep() if on_cpu else None
    for case in cases.CASES + ([] if on_cpu else cases.ACCELERATOR_CASES):
        if wanted(case.name):
            try:
                report["cases"].append(run_case(case, folder, arguments.seconds, limits, sweep))
                print(table_row(report["cases"][-1]), flush=True)
            except ChildProcessError as error:
                report["cases"].append({"case": case.name, "error": str(error)})
                print(f"{case.name} did not run: {error}", file=sys.stderr)
    if wanted("first-token"):
        report["first_token_seconds"] = first_token_seconds(folder, scratch)
        print(f"\nSeconds to the first token, in three runs of one command: {report['first_token_seconds']}")
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--model", help="a hub name or a folder with safetensors (default: random GPT-2 medium)")
    parser.add_argument("--only", nargs="+", default=["*"], help="cases, such as 'topic/jaxctrl/*' or first-token")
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


if __name__ == "__main__":
    main()
