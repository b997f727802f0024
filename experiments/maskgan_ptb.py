"""Trains MaskGAN and SeqGAN on the Penn Treebank, and prints our results beside the paper's.

    python experiments/maskgan_ptb.py [--data FOLDER] [--preset cpu] [--out runs/ptb]

A stopped run resumes. It also writes temperature.png, which plots quality against diversity.
"""

import argparse
import logging
import sys
from pathlib import Path

from matplotlib.figure import Figure

import jaxctrl

NAMES = {"lm": "Language model", "maskmle": "MaskMLE", "maskgan": "MaskGAN", "seqgan": "SeqGAN"}
TEMPERATURES = (1.2, 1.0, 0.9, 0.8, 0.7, 0.6)
VARIANCE_DRAWS = 32

# Fedus et al. 2018, for the language model, MaskMLE and MaskGAN.
ROWS = [
    ("Perplexity of blanked words", "infill_perplexity", "{:.1f}", "78 (all words) / 55.3 / about 400"),
    ("Perplexity of samples", "sample_perplexity", "{:.1f}", "- / 273.1 / 108.3 (IMDB)"),
    ("Perplexity of fills", "fill_perplexity", "{:.1f}", ""),
    ("Unique 2-grams", "unique_2grams", "{:.1%}", "40.6 / 43.6 / 38.2"),
    ("Unique 3-grams", "unique_3grams", "{:.1%}", "75.2 / 77.4 / 70.7"),
    ("Unique 4-grams", "unique_4grams", "{:.1%}", "91.9 / 92.6 / 88.2"),
    ("Self-BLEU", "self_bleu", "{:.3f}", ""),
]

Report = jaxctrl.MaskGANMeasures


def print_table(split: str, reports: dict[str, Report]) -> None:
    print(f"\n{split}: the language model's perplexity on all words is {reports['lm']['lm_perplexity']:.1f}.")
    print(f"{reports['lm']['blanked_words']} blanked words, {reports['lm']['samples']} samples.\n")
    print(f"| | {' | '.join(NAMES.values())} | Paper: LM / MaskMLE / MaskGAN |\n{'|---' * (len(NAMES) + 2)}|")
    for title, measure, layout, paper in ROWS:
        print(f"| {title} | {' | '.join(layout.format(reports[stage][measure]) for stage in NAMES)} | {paper} |")


def print_sweep(sweeps: dict[str, list[Report]]) -> None:
    print("\nPerplexity of samples (unique 4-grams), by temperature:\n")
    print(f"| | {' | '.join(map(str, TEMPERATURES))} |\n{'|---' * (len(TEMPERATURES) + 1)}|")
    for stage, sweep in sweeps.items():
        cells = (f"{report['sample_perplexity']:.0f} ({report['unique_4grams']:.0%})" for report in sweep)
        print(f"| {NAMES[stage]} | {' | '.join(cells)} |")


def plot_sweep(sweeps: dict[str, list[Report]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    diversities = {
        "self_bleu": "Self-BLEU (left is more varied)",
        "unique_4grams": "Unique 4-grams (right is more varied)",
    }
    for axes, (measure, label) in zip(figure.subplots(1, 2), diversities.items(), strict=True):
        for stage, sweep in sweeps.items():
            points = [(report[measure], report["sample_perplexity"]) for report in sweep]
            (line,) = axes.plot(*zip(*points, strict=True), marker=".", label=NAMES[stage])
            axes.plot(
                *points[TEMPERATURES.index(1.0)], marker="o", markersize=9, fillstyle="none", color=line.get_color()
            )
        axes.set(xlabel=label, ylabel="Perplexity of samples (lower is better)", yscale="log")
    axes.legend()
    figure.suptitle(f"Temperatures from {min(TEMPERATURES)} to {max(TEMPERATURES)}; the rings mark 1.0")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder with ptb.train.txt, ptb.valid.txt and ptb.test.txt")
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/ptb"))
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    data, out = arguments.data, arguments.out
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("jaxctrl").setLevel(logging.INFO)
    corpus, valid = (data / "ptb.train.txt", data / "ptb.valid.txt") if data else ("ptb", None)
    jaxctrl.train_maskgan(corpus, out, valid=valid, preset=arguments.preset, stages=[*NAMES, "warmup"])

    models = {stage: jaxctrl.load_maskgan(out, stage) for stage in NAMES}
    print_table("Validation", {stage: model.evaluate() for stage, model in models.items()})
    if data:
        print_table("Test", {stage: model.evaluate(data / "ptb.test.txt") for stage, model in models.items()})

    print(f"\nVariance of the policy gradient over {VARIANCE_DRAWS} batches, without a baseline and with the critic:")
    for stage in ("warmup", "maskgan"):
        model = jaxctrl.load_maskgan(out, stage)
        none, critic = (model.gradient_variance(baseline, draws=VARIANCE_DRAWS) for baseline in ("none", "critic"))
        print(f"  after {stage}: {none:.3g} and {critic:.3g}, a cut of {none / critic:.1f} times", flush=True)

    sweeps = {stage: [model.evaluate(temperature=each) for each in TEMPERATURES] for stage, model in models.items()}
    print_sweep(sweeps)
    plot_sweep(sweeps, out / "temperature.png")


if __name__ == "__main__":
    try:
        main()
    except jaxctrl.JaxctrlError as error:
        sys.exit(f"error: {error}")
