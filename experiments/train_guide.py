"""Makes the sentiment guide that ships with jaxctrl, for a family of models: first its words, and then its values.

    python experiments/train_guide.py gpt2 words imdb_openings.tsv
    python experiments/train_guide.py gpt2 values

The file has label<TAB>text: the first 50 words of IMDB's training reviews (Maas et al. 2011).
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxctrl
from jaxctrl.io.labelled import read_labelled
from jaxctrl.targets.guides.file import shipped_path, write_guide
from jaxctrl.targets.guides.own_texts import Writer
from jaxctrl.targets.guides.rated_samples import RatedSamples, description_of, folder_of_samples
from jaxctrl.targets.scorers import Scores, as_scorer

STARS = "nlptown/bert-base-multilingual-uncased-sentiment"


class Family(NamedTuple):
    """The first model writes the samples, and all of them read those."""

    models: list[str]
    samples: int
    out: Path


FAMILIES = {
    "gpt2": Family(["gpt2", "distilgpt2", "gpt2-medium", "gpt2-large"], 4096, shipped_path("sentiment")),
    "smollm2": Family(
        [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")],
        1024,
        shipped_path("sentiment", "smollm2"),
    ),
}


def learn_words(family: Family, data: Path) -> None:
    texts, labels, _ = read_labelled(data)
    texts = [" ".join(text.replace("<br />", " ").split()) for text in texts]
    print(json.dumps(jaxctrl.train_guide(texts, family.out, labels=labels, model=family.models[0])))


def add_values(family: Family) -> None:
    guide = jaxctrl.load_guide(family.out)
    stars = as_scorer(STARS)

    def rate(texts: Sequence[str]) -> Scores:
        """One or two stars against four or five."""
        shares = stars.rate(texts)
        sides = np.stack([shares[:, :2].sum(axis=1), shares[:, 3:].sum(axis=1)], axis=1)
        return sides / sides.sum(axis=1, keepdims=True)

    def report(done: int, total: int) -> None:
        print(f"{done} of {total} samples", file=sys.stderr)

    first = jaxctrl.load_model(family.models[0])
    scorer = stars._replace(labels=list(guide.labels), rate=rate)
    writer = Writer(first, 0, first.is_chat_model)
    with folder_of_samples(family.out, description_of(writer, scorer, family.samples)) as folder:
        samples = RatedSamples(writer, scorer, family.samples, folder, report)
        samples.write_for(guide)
        for model in family.models:
            guide = samples.with_value(guide, jaxctrl.load_model(model))
            write_guide(family.out, guide)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=FAMILIES)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("words").add_argument("data", type=Path)
    parts.add_parser("values")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    if arguments.part == "words":
        learn_words(FAMILIES[arguments.family], arguments.data)
    else:
        add_values(FAMILIES[arguments.family])


if __name__ == "__main__":
    main()
