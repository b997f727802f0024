"""The MaskGAN paper's results on the Penn Treebank, for one run or for several seeds.

python experiments/maskgan_paper.py ptb.test.txt runs/ptb [--parts likelihood ngrams variance curve] [--plot curve.png]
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
from jaxctrl.maskgan.training.runs import Run

TEMPERATURES = (1.0, 0.9, 0.8, 0.7)
DRAWS = 16
CURVE_COLUMNS = ("sample_perplexity", "self_bleu", "reverse_perplexity", "over_curve", "discriminator_accuracy")

Rows = Iterator[dict[str, Any]]


def likelihood(arguments: argparse.Namespace) -> Rows:
    run = Run(arguments.runs[0])
    for name, file in (("Validation", None), ("Test", arguments.test)):
        measured = meter_of(run, file).likelihoods(run.model("maskmle"), run.language_model)
        yield {"Text": name} | {measure: f"{value:.1f}" for measure, value in measured.items()}


def ngrams(arguments: argparse.Namespace) -> Rows:
    """Means over the runs. As in the paper, samples may hold <unk>."""
    for stage in ("lm", "maskmle", "maskgan"):
        shares = []
        for seed, run in enumerate(map(Run, arguments.runs)):
            drawn = meter_of(run, None, "paper").samples(run.model(stage), arguments.samples, seed)
            shares.append([unique_share(drawn.tokens.tolist(), order) for order in (2, 3, 4)])
        yield {"Stage": stage, "Unique 2, 3 and 4-grams": np.round(100 * np.array(shares).mean(axis=0), 1).tolist()}


def variance(arguments: argparse.Namespace) -> Rows:
    model = jaxctrl.load_maskgan(arguments.runs[0], "maskgan")
    yield {name: f"{model.gradient_variance(name, draws=DRAWS):,.0f}" for name in ("none", "critic")}


def curve(arguments: argparse.Namespace) -> Rows:
    options = {"test": arguments.test, "samples": arguments.samples // 2, "plot": arguments.plot}
    for row in jaxctrl.compare_maskgan(arguments.runs, temperatures=TEMPERATURES, **options):
        measured = {name: estimate(row[name], row.intervals[name]) for name in CURVE_COLUMNS}
        yield {"Stage": row.stage, "Temperature": row.temperature, "Runs": row.runs} | measured


def main() -> None:
    parts = {part.__name__: part for part in (likelihood, ngrams, variance, curve)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--samples", type=int, default=1000, help="for the n-grams; a point of the curve has half")
    parser.add_argument("--plot", type=Path, help="draw the curve here")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    for name in arguments.parts:
        protocol.print_table(parts[name](arguments))


if __name__ == "__main__":
    main()
