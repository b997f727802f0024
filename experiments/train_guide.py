"""Makes the sentiment guide that ships with jaxctrl: first its words, and then its value for each model.

    python experiments/train_guide.py words imdb_openings.tsv
    python experiments/train_guide.py value --model gpt2

The file has label<TAB>text: the first 50 words of IMDB's training reviews (Maas et al. 2011).
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jaxctrl
from jaxctrl.finetuning.own_texts import Writer
from jaxctrl.finetuning.scored_guides import RatedSamples, folder_of_samples
from jaxctrl.support.labelled import read_labelled
from jaxctrl.targets.guides.file import write_guide
from jaxctrl.targets.scorers import Scores, as_scorer

SHIPPED = Path(__file__).parents[1] / "jaxctrl" / "targets" / "guides" / "trained" / "sentiment.safetensors"
STARS = "nlptown/bert-base-multilingual-uncased-sentiment"


def learn_words(arguments: argparse.Namespace) -> None:
    texts, labels, _ = read_labelled(arguments.data)
    texts = [" ".join(text.replace("<br />", " ").split()) for text in texts]
    print(json.dumps(jaxctrl.train_guide(texts, arguments.out, labels=labels, model=arguments.model)))


def add_value(arguments: argparse.Namespace) -> None:
    guide, stars = jaxctrl.load_guide(arguments.out), as_scorer(STARS)

    def rate(texts: Sequence[str]) -> Scores:
        """One or two stars against four or five."""
        shares = stars.rate(texts)
        sides = np.stack([shares[:, :2].sum(axis=1), shares[:, 3:].sum(axis=1)], axis=1)
        return sides / sides.sum(axis=1, keepdims=True)

    def report(done: int, total: int) -> None:
        print(f"{done} of {total} samples", file=sys.stderr)

    writer = Writer(jaxctrl.load_model(arguments.model), seed=0)
    with folder_of_samples(arguments.out) as folder:
        scorer = stars._replace(labels=list(guide.labels), rate=rate)
        write_guide(
            arguments.out, RatedSamples(writer, scorer, arguments.samples, folder, report).with_new_value(guide)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["words", "value"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--samples", type=int, default=4096)
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    (learn_words if arguments.part == "words" else add_value)(arguments)


if __name__ == "__main__":
    main()
