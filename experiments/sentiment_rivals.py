"""The sentiment benchmark, towards positive, for every other way that we have. It prints a table, and keeps its rows.

    python experiments/sentiment_rivals.py DEXPERTS_PROMPTS TRAINED

TRAINED has the adapters codes, ppo, positive and negative, and large.head. docs/benchmarks.md makes them.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import protocol

import jaxctrl


def ways(trained: Path) -> dict[str, dict[str, dict[str, Any]]]:
    head, guide = {"heads": f"{trained}/large.head:very_positive"}, {"guides": "sentiment:positive"}
    experts = {"expert": trained / "positive", "anti_expert": trained / "negative", "strength": 1.6}
    return {
        "gpt2": {
            "Control codes": {"adapter": trained / "codes", "code": "positive", "samples": 2},
            "PPO": {"adapter": trained / "ppo", "samples": 2},
            "Best of 8": guide | {"method": "plain", "samples": 8, "keep": 1, "min_dist": 0.0},
            "8 particles": guide | {"method": "plain", "samples": 1, "particles": 8},
        },
        "gpt2-large": {
            "DExperts": experts | {"samples": 1},
            "Vector": head | {"method": "vector", "samples": 1},
            "Weighted": head | {"method": "weighted", "samples": 1},
            "PPLM": head | {"method": "pplm", "samples": 1},
        },
    }


def rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    reader = jaxctrl.load_model("gpt2-medium", dtype="bfloat16", backward=False)
    shared: Any = {"data": arguments.prompts, "size": "small", "only": "towards positive", "perplexity_model": reader}
    for name, own in ways(arguments.trained).items():
        model = jaxctrl.load_model(name, dtype="bfloat16", backward="PPLM" in own)
        for index, (way, options) in enumerate(own.items()):
            measured = jaxctrl.run_benchmark("sentiment", arguments.out, model=model, **shared, **options)
            (arguments.out / f"{way}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in measured))
            for kind in ("plain", "steered")[bool(index) :]:
                yield table_row(name, "Plain" if kind == "plain" else way, [row for row in measured if row.way == kind])


def table_row(model: str, way: str, measured: list[jaxctrl.BenchmarkRow]) -> dict[str, Any]:
    neutral, negative = measured
    return {
        "Model": f"`{model}`",
        "Way": way,
        "Samples": neutral.samples,
        "Neutral prompts, %": protocol.with_interval(neutral, "positive", 100),
        "Negative prompts, %": protocol.with_interval(negative, "positive", 100),
        "Second judge, %": ", ".join(f"{100 * row['second_judge']:.0f}" for row in measured),
        "Perplexity over plain's": ", ".join(f"{row.over_plain:.2f}" for row in measured),
        "Cost": f"{sum(row.cost or 0 for row in measured) / 2:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("trained", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="a stopped run resumes from here")
    jaxctrl.configure_process()
    protocol.print_table(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
