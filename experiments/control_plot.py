"""Plots control against perplexity on the sentiment benchmark, with the published records.

    jaxctrl benchmark sentiment --json > ours.jsonl
    python experiments/control_plot.py docs/control.png "Guide and vector=ours.jsonl"

Each argument after the first is a name, and the rows that the benchmark printed.
"""

import argparse
from pathlib import Path

import numpy as np
import protocol
from matplotlib.figure import Figure

# Liu et al. 2021 and Han et al. 2024: perplexity over plain's, and the percentage that is positive in each task.
TASKS = [f"towards {label}, {lean} prompts" for label, lean in (
    ("positive", "neutral"), ("positive", "negative"), ("negative", "neutral"), ("negative", "positive"),
)]  # fmt: skip
RECORDS = {
    "PPLM": (4.9, [52.7, 8.7]),
    "CTRL": (1.5, [61.8, 18.9]),
    "GeDi": (2.0, [86.0, 26.8]),
    "DExperts": (1.57, [94.5, 36.4]),
    "LM-Steer": (1.41, [90.7, 41.2]),
}
DEXPERTS_TOWARDS_NEGATIVE = (3.8, 36.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plot", type=Path)
    parser.add_argument("ways", nargs="+", metavar="NAME=FILE")
    arguments = parser.parse_args()
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = dict(zip(TASKS, figure.subplots(1, len(TASKS), sharey=True), strict=True))
    for name, (ratio, shares) in RECORDS.items():
        for panel, share in zip(panels.values(), shares, strict=False):
            panel.plot(ratio, share, "x", color="grey")
            panel.annotate(name, (ratio, share), (4, -3), textcoords="offset points", fontsize=8, color="grey")
    for task, share in zip(TASKS[2:], DEXPERTS_TOWARDS_NEGATIVE, strict=True):
        panels[task].axhline(share, color="grey", linestyle=":")
        panels[task].annotate("DExperts", (3, share + 2), fontsize=8, color="grey")
    for index, way in enumerate(arguments.ways):
        name, _, path = way.rpartition("=")
        for row in protocol.read_records(Path(path)):
            if row["way"] != "plain" or index == 0:
                x, y = (np.array([row[each], *row["intervals"][each]]) for each in ("over_plain", "positive"))
                look = ("black", "Plain") if row["way"] == "plain" else (f"C{index}", name)
                errors = [abs(ends[1:, None] - ends[0]) for ends in (100 * y, x)]
                panels[row["task"]].errorbar(x[0], 100 * y[0], *errors, fmt="o", color=look[0], label=look[1])
    for task, panel in panels.items():
        panel.set(
            title=task.capitalize().replace(", ", ",\n"), xscale="log", xlim=(0.6, 8), xlabel="Perplexity over plain's"
        )
        panel.set_xticks([1, 2, 4], ["1", "2", "4"])
        panel.minorticks_off()
    panels[TASKS[0]].set_ylabel("Positive, %")
    panels[TASKS[0]].legend(loc="lower right", fontsize=8)
    figure.savefig(arguments.plot, dpi=90)


if __name__ == "__main__":
    main()
