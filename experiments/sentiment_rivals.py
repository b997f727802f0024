"""The sentiment benchmark, towards positive, for every other way that we have. It prints a table.

    python experiments/sentiment_rivals.py DEXPERTS_PROMPTS TRAINED
    python experiments/sentiment_rivals.py DEXPERTS_PROMPTS TRAINED --model gpt2-large --ways DExperts PPLM

TRAINED has the adapters codes, ppo, positive and negative, which docs/results.md makes. Each way's rows are kept
in OUT/MODEL/WAY.jsonl, for control_plot.py.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import protocol

import jaxctrl


def ways(trained: Path) -> dict[str, dict[str, Any]]:
    head, guide = {"heads": "sentiment:very_positive"}, {"guides": "sentiment:positive"}
    return {
        "Control codes": {"adapter": trained / "codes", "code": "positive"},
        "PPO": {"adapter": trained / "ppo"},
        "DExperts": {"expert": trained / "positive", "anti_expert": trained / "negative", "strength": 1.6},
        "Guide and vector": guide | {"method": "auto", "strength": 1.45, "guide_candidates": 20},
        "Vector": head | {"method": "vector"},
        "Weighted": head | {"method": "weighted"},
        "PPLM": head | {"method": "pplm"},
        "Best of 4": guide | {"method": "plain", "samples": 4, "keep": 1, "min_dist": 0.0},
        "4 particles": guide | {"method": "plain", "particles": 4, "strength": 20.0},
    }


def rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    shared: Any = {
        "data": arguments.prompts,
        "size": "small",
        "only": "towards positive",
        "samples": arguments.samples,
        "model": jaxctrl.load_model(arguments.model),
        "perplexity_model": jaxctrl.load_model("gpt2-medium"),
    }
    kept = arguments.out / Path(arguments.model).name
    kept.mkdir(parents=True, exist_ok=True)
    for index, way in enumerate(arguments.ways):
        measured = jaxctrl.run_benchmark("sentiment", arguments.out, **shared | ways(arguments.trained)[way])
        (kept / f"{way}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in measured))
        for kind in ("plain", "steered")[bool(index) :]:
            yield table_row("Plain" if kind == "plain" else way, [row for row in measured if row.way == kind])


def table_row(way: str, measured: list[jaxctrl.BenchmarkRow]) -> dict[str, Any]:
    neutral, negative = measured
    return {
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
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--samples", type=int, default=1, help="of each prompt; Best of 4 always keeps one")
    parser.add_argument("--ways", nargs="+", choices=list(ways(Path())), default=list(ways(Path())))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="a stopped run resumes from here")
    jaxctrl.configure_process()
    protocol.print_table(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
