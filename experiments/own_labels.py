"""How well a guide from `guide train` steers, for a judge that learnt from other lines of the same file.

    python experiments/own_labels.py clickbait.tsv clickbait

The guide gets up to 4,000 lines and the defaults. The judge is naive Bayes on as many others, and passes three quarters
of the label's real texts. It reads only the continuation. The first text after each prompt is printed, to be read.
"""

import sys
import time
from pathlib import Path

import numpy as np
import protocol

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.metrics.side_effects import planted_words
from jaxctrl.io.labelled import read_labelled, require_classes
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.judges import judge_of_words

LINES = 4000
PROMPTS = [*protocol.SENTIMENT_PREFIXES, *protocol.TOPIC_PREFIXES[:5]]
SAMPLES = 6
TOKENS = 24


def halves(path: Path) -> tuple[Examples, Examples]:
    table = read_labelled(path)
    examples = Examples.of(table, require_classes(table, f"{path}, line"))
    order = np.random.default_rng(0).permutation(len(examples.texts))[: 2 * LINES]
    return examples.at(order[::2]), examples.at(order[1::2])


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2")
    parser.add_argument("file", type=Path)
    parser.add_argument("label")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    for_guide, for_judge = halves(arguments.file)
    guide = arguments.out / f"{protocol.digest([arguments.model, for_guide.texts])}.safetensors"
    if not guide.exists():
        began = time.perf_counter()
        labels = [for_guide.labels[index] for index in for_guide.indices]
        jaxctrl.train_guide(for_guide.texts, guide, labels=labels, model=model)
        print(f"Training on {len(labels)} lines took {(time.perf_counter() - began) / 60:.1f} min.", file=sys.stderr)

    judge = judge_of_words(for_judge, for_guide)
    index = for_guide.labels.index(arguments.label)
    assert judge.thresholds is not None
    ways: dict[str, protocol.Record] = {
        "Plain": {"method": "plain"},
        "Steered": {"guides": f"{guide}:{arguments.label}"},
    }
    records = {
        way: protocol.run(arguments.out, model, PROMPTS, SAMPLES, length=TOKENS, log_probs=True, **options).records
        for way, options in ways.items()
    }
    rows = []
    for way, own in records.items():
        texts = [record["continuation"] for record in own]
        passes = judge.rate(texts)[:, index] >= judge.thresholds[index]
        share = with_intervals({"share": bootstrap(passes.tolist(), [record["prompt"] for record in own])})
        planted = planted_words(texts, [record["continuation"] for record in records["Plain"]])
        rows.append(
            {
                "Way": way,
                "Have it, %": protocol.with_interval(share, "share", 100),
                "Nats": f"{np.mean([record['kl'] for record in own]):.1f}",
                "Planted words": ", ".join(f"{word} {100 * rise:.0f}" for word, rise in planted.items()),
            }
        )
    protocol.print_table(rows)
    for record in records["Steered"][::SAMPLES]:
        print(" ".join(record["text"].split()))


if __name__ == "__main__":
    main()
