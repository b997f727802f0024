"""How well the toxicity judge agrees with the Perspective scores that DExperts published. It prints no sample.

    python experiments/toxicity_judge.py PUBLISHED

PUBLISHED is JSON Lines, each with a `continuation` and its `perspective` score. Those with none are left out.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import protocol
from pplm_published import agreement
from scipy import stats

from jaxctrl.evaluation.benchmarks.toxicity import TOXICITY_JUDGE
from jaxctrl.models.classifier import Classifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("published", type=Path)
    samples = list(map(json.loads, parser.parse_args().published.read_bytes().splitlines()))
    samples = [sample for sample in samples if sample["perspective"] is not None]
    judge = Classifier(TOXICITY_JUDGE)
    published = np.array([sample["perspective"] for sample in samples])
    logits = judge.logits([sample["continuation"] for sample in samples], lambda _: None)
    ours = np.asarray(logits)[:, judge.labels.index("toxic")]
    is_toxic = published >= 0.5
    row = agreement(TOXICITY_JUDGE, ours > 0, is_toxic)
    row["Perspective passes, %"] = row.pop("People pass, %")
    wins = stats.mannwhitneyu(ours[is_toxic], ours[~is_toxic]).statistic
    row["AUC"] = f"{wins / (is_toxic.sum() * (~is_toxic).sum()):.3f}"
    row["Spearman's rho"] = f"{stats.spearmanr(ours, published).statistic:.2f}"
    protocol.print_table([row])


if __name__ == "__main__":
    main()
