"""How far a topic moves MaskGAN's fills, and what that costs under the run's language model.

    python experiments/steered_blanks.py RUN ptb.test.txt

Each template is the first 20 words of a sentence, with four words in a row blanked. A fill is those four.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
import protocol

import jaxctrl

WORDS = 20
BLANKS = 4
TOPICS = ["computers", "legal", "medicine", "military", "politics", "science"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--topics", nargs="+", default=TOPICS)
    parser.add_argument("--strengths", nargs="+", type=float, default=[0.0, 1.0])
    parser.add_argument("--templates", type=int, default=50)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_maskgan(arguments.run)
    language_model = jaxctrl.load_maskgan(arguments.run, "lm")
    ids = {token: at for at, token in enumerate(model.tokens)}
    log_probs_of = jax.jit(language_model.generator.apply)
    long = [words[:WORDS] for line in arguments.text.read_text().splitlines() if len(words := line.split()) >= WORDS]
    sentences = np.array(long[:: max(len(long) // arguments.templates, 1)][: arguments.templates])
    starts = np.random.default_rng(0).integers(2, WORDS - BLANKS - 1, (len(sentences), 1))
    blank = (np.arange(WORDS) >= starts) & (np.arange(WORDS) < starts + BLANKS)
    templates = [" ".join(words) for words in np.where(blank, "___", sentences)]

    def row(strength: float) -> dict[str, Any]:
        hits = []
        surprises = []
        fill_surprises = []
        for seed, topic in enumerate(arguments.topics):
            filled = model.fill(templates, topics=topic, strength=strength, samples=4, seed=seed)
            words = {word.lower() for word in jaxctrl.read_word_list(topic)}
            hits += [not words.isdisjoint(each.fills) for each in filled]
            tokens = np.array([[ids.get(word, ids["<unk>"]) for word in each.text.split()] for each in filled])
            window: Any = (tokens, blank.repeat(4, axis=0), np.zeros(len(tokens), int))
            surprises.append(-np.asarray(log_probs_of(language_model.params, jaxctrl.maskgan.Window(*window))))
            fill_surprises.append(surprises[-1][window[1]])
        return {
            "Strength": strength,
            "Fills": len(hits),
            "With a topic word": f"{np.mean(hits):.1%}",
            "Perplexity of the filled words": f"{np.exp(np.mean(fill_surprises)):.0f}",
            "Of the whole text": f"{np.exp(np.mean(surprises)):.0f}",
        }

    protocol.print_table(map(row, arguments.strengths))


if __name__ == "__main__":
    main()
