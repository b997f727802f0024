"""The MaskGAN paper's results on the Penn Treebank, for runs of several seeds that share their generator.

python experiments/maskgan_paper.py ptb.test.txt runs/ptb/seed-* --parts likelihood ngrams variance curve
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import protocol

import jaxctrl
from jaxctrl.cli.terminal import estimate
from jaxctrl.evaluation.metrics.diversity import unique_share
from jaxctrl.maskgan.reports import meter_of
from jaxctrl.maskgan.training.model import window_of
from jaxctrl.maskgan.training.runs import Run

SAMPLES = 1000
CURVE_SAMPLES = 500
TEMPERATURES = (1.0, 0.9, 0.8)
DRAWS = 16
CURVE_COLUMNS = ("sample_perplexity", "self_bleu", "reverse_perplexity", "over_curve", "discriminator_accuracy")

Rows = Iterator[dict[str, Any]]


def likelihood(folders: list[Path], test: Path) -> Rows:
    """The paper's models carry their state from one window to the next. Ours get the earlier window as kept words."""
    run = Run(folders[0])
    for name, file in (("Validation", None), ("Test", test)):
        meter = meter_of(run, file)
        model = run.model("maskmle")
        tokens, blank, label = map(np.asarray, meter.blanked("random"))
        paired = np.hstack([tokens[:-1], tokens[1:]]), np.hstack([np.zeros_like(blank[1:]), blank[1:]]), label[1:]
        measured = meter.likelihoods(model, run.language_model)
        measured["infill_after_a_window"] = model.perplexity(window_of(*paired))
        yield {"Text": name} | {measure: f"{value:.1f}" for measure, value in measured.items()}


def ngrams(folders: list[Path], test: Path) -> Rows:
    """Means over the runs. As in the paper, samples may hold <unk>."""
    for stage in ("lm", "maskmle", "maskgan"):
        shares = []
        for seed, run in enumerate(map(Run, folders)):
            drawn = meter_of(run, None, "paper").samples(run.model(stage), SAMPLES, seed)
            shares.append([unique_share(drawn.tokens.tolist(), order) for order in (2, 3, 4)])
        yield {"Stage": stage, "Unique 2, 3 and 4-grams": np.round(100 * np.array(shares).mean(axis=0), 1).tolist()}


def variance(folders: list[Path], test: Path) -> Rows:
    model = jaxctrl.load_maskgan(folders[0], "maskgan")
    yield {name: f"{model.gradient_variance(name, draws=DRAWS):,.0f}" for name in ("none", "critic")}


def curve(folders: list[Path], test: Path) -> Rows:
    for row in jaxctrl.compare_maskgan(folders, test=test, samples=CURVE_SAMPLES, temperatures=TEMPERATURES):
        measured = {name: estimate(row[name], row.intervals[name]) for name in CURVE_COLUMNS}
        yield {"Stage": row.stage, "Temperature": row.temperature, "Runs": row.runs} | measured


def main() -> None:
    parts = {part.__name__: part for part in (likelihood, ngrams, variance, curve)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    for name in arguments.parts:
        protocol.print_table(parts[name](arguments.runs, arguments.test))


if __name__ == "__main__":
    main()
