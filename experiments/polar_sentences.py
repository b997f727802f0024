"""Picks the sentences of IMDB reviews that show their review's sentiment, for `jaxctrl finetune`.

    python experiments/polar_sentences.py imdb_openings.tsv polar.tsv

Most sentences of a review only retell the plot. The built-in guide, which learnt from IMDB alone, tells which do not.
"""

import argparse
import re
from pathlib import Path

import numpy as np

import jaxctrl
from jaxctrl.io.atomic import require_new, write_atomically
from jaxctrl.io.labelled import read_labelled

SENTENCES_OF_A_LABEL = 2000
TOKENS = range(10, 25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reviews", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    require_new(arguments.out)
    gpt2 = jaxctrl.load_model("gpt2")
    guide = jaxctrl.load_guide("sentiment")
    reviews = read_labelled(arguments.reviews)
    lines = []
    for label in ("negative", "positive"):
        evidence = np.asarray(guide.attribute(label).evidence)
        scored = {}
        for review in (text for text, own, _ in zip(*reviews, strict=True) if own == label):
            for sentence in re.findall(r"[A-Z][^.!?<>]+[.!?]", review):
                if len(tokens := gpt2.tokenize(sentence)) in TOKENS:
                    scored[sentence] = evidence[list(set(tokens))].sum()
        best = sorted(scored, key=scored.__getitem__, reverse=True)[:SENTENCES_OF_A_LABEL]
        lines += [f"{label}\t{sentence}\n" for sentence in best]
    write_atomically(arguments.out, "".join(lines).encode())


if __name__ == "__main__":
    main()
