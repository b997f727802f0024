"""Makes the sentiment guide that ships with jaxctrl.

    python experiments/train_guide.py imdb_openings.tsv

The file has label<TAB>text: the first 50 words of IMDB's training reviews (Maas et al. 2011).
"""

import argparse
import json
from pathlib import Path

import jaxctrl
from jaxctrl.support.labelled import read_labelled

SHIPPED = Path(__file__).parents[1] / "jaxctrl" / "targets" / "guides" / "trained" / "sentiment.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    texts, labels, _ = read_labelled(arguments.data)
    texts = [" ".join(text.replace("<br />", " ").split()) for text in texts]
    print(json.dumps(jaxctrl.train_guide(texts, arguments.out, labels=labels, model=arguments.model)))


if __name__ == "__main__":
    main()
