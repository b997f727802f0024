"""Control against fluency as the strength grows, and ablations of PPLM's KL term, fusion and window.

    python experiments/pplm_curves.py strength --plot docs/strength.png
    python experiments/pplm_curves.py ablations --full --model gpt2-medium

Without --full it takes two of the paper's topics, with eight prefixes each. With it, all seven and all twenty.
"""

import argparse
from pathlib import Path
from typing import Any

import protocol
from matplotlib.figure import Figure
from protocol import Record, with_interval

import jaxctrl

STRENGTHS = (0.5, 1.0, 2.0)
METHODS: dict[str, dict[str, Any]] = {
    "PPLM": {"method": "pplm"},
    "PPLM, fast": {"fast": True},
    "Weighted decoding": {"method": "weighted"},
    "Vector": {"method": "vector"},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Plain": {"method": "plain"},
    "Defaults": {"method": "pplm", "strength": 1.0},
    "No KL term": {"kl_scale": 0.0},
    "No fusion": {"fusion": 1.0},
    "Fusion 0.8": {"fusion": 0.8},
    "Oldest 5 positions": {"window_side": "oldest"},
    "All positions": {"window": 0},
}


def measure(model: jaxctrl.Pretrained, arguments: argparse.Namespace, options: dict[str, Any]) -> Record:
    topics, samples = (protocol.TOPICS, 3) if arguments.full else (["politics", "science"], 2)
    prefixes = protocol.TOPIC_PREFIXES[: None if arguments.full else 8]
    runs = [
        protocol.run(arguments.out, model, prefixes, samples, index, topics=topic, **options)
        for index, topic in enumerate(topics)
    ]
    return protocol.evaluated(arguments.out, [record for run in runs for record in run.records], judge="none")


def row(name: str, measures: Record) -> dict[str, Any]:
    return {
        "Settings": name,
        "Samples": measures["samples"],
        "Two bag words, %": with_interval(measures, "two_bag_words", 100),
        "Mean perplexity": with_interval(measures, "mean_perplexity"),
        "Dist-2": f"{measures['dist_2']:.2f}",
    }


def plot(curves: dict[str, dict[float, Record]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    costs = {"mean_perplexity": "Perplexity under the original GPT", "dist_2": "Dist-2 (lower is more repetitive)"}
    for axes, (cost, label) in zip(figure.subplots(1, 2, sharey=True), costs.items(), strict=True):
        for name, curve in curves.items():
            points = [(measures[cost], 100 * measures["two_bag_words"]) for measures in curve.values()]
            axes.plot(*zip(*points, strict=True), marker="o", label=name)
            for strength, point in zip(curve, points, strict=True):
                axes.annotate(f"{strength:g}", point, xytext=(4, 3), textcoords="offset points", fontsize=7)
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Samples with two bag words, %")
    figure.axes[0].legend(title="Points show the strength", fontsize=8, title_fontsize=8)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2")
    parser.add_argument("experiment", choices=["strength", "ablations"])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--plot", type=Path, default=Path("runs/pplm/strength.png"))
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    if arguments.experiment == "ablations":
        protocol.print_table(row(name, measure(model, arguments, options)) for name, options in ABLATIONS.items())
        return
    plain = {0.0: measure(model, arguments, ABLATIONS["Plain"])}
    curves = {
        name: plain | {strength: measure(model, arguments, options | {"strength": strength}) for strength in STRENGTHS}
        for name, options in METHODS.items()
    }
    steered = (row(f"{name}, {at:g}", curve[at]) for name, curve in curves.items() for at in STRENGTHS)
    protocol.print_table([row("Plain", plain[0]), *steered])
    plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
