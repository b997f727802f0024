"""How well a MaskGAN on a pretrained model fills held-out texts, beside `jaxctrl fill` on the same model.

    python experiments/maskgan_fills.py RUN imdb_openings.tsv maskgan:16:1 fill:32:0

Each way is a stage or `fill`, its particles and its temperature. A text is the first 24 words of a held-out line, with
three to eight in a row blanked. The first half of those lines is for tuning, and the second for reporting.
"""

import argparse
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import protocol

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap
from jaxctrl.maskgan.data.corpora import read_texts
from jaxctrl.maskgan.data.corpus import HELD_OUT_ONE_IN
from jaxctrl.maskgan.data.vocabulary import HTML_BREAK
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.models.reading import token_log_probs

WORDS = 24
FEWEST = 3
MOST = 8


def blanked(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Each text and its template. A blank takes no punctuation, so none is blanked."""
    rng = np.random.default_rng(0)
    for line in lines:
        words = HTML_BREAK.sub(" ", line).split()[:WORDS]
        count = int(rng.integers(FEWEST, MOST + 1))
        is_plain = [bool(re.fullmatch(r"[^\W_]+(['-][^\W_]+)*", word)) for word in words]
        starts = [start for start in range(1, len(words) - count - 1) if all(is_plain[start : start + count])]
        if starts and "_" not in line:
            start = rng.choice(starts)
            yield " ".join(words), " ".join([*words[:start], f"___{{{count}}}", *words[start + count :]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("ways", nargs="+")
    parser.add_argument("--texts", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="Leave out this many texts first.")
    parser.add_argument("--judge", default="gpt2-medium")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--show", type=int, default=0, help="Print this many fills of each way.")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    held_out = read_texts(arguments.corpus).texts[HELD_OUT_ONE_IN - 1 :: HELD_OUT_ONE_IN]
    half = held_out[: len(held_out) // 2] if arguments.tuning else held_out[len(held_out) // 2 :]
    real, templates = map(list, zip(*list(blanked(half))[arguments.skip :][: arguments.texts], strict=True))
    judge = jaxctrl.load_model(arguments.judge)
    base = jaxctrl.load_model(Run(arguments.run).settings.model)

    def log_perplexities(texts: list[str]) -> np.ndarray:
        return np.array([-row.mean() for row in token_log_probs(judge.model, list(map(judge.encode, texts)))])

    def row(way: str) -> dict[str, Any]:
        name, particles, temperature = way.split(":")
        fill: Any = jaxctrl.fill if name == "fill" else jaxctrl.load_maskgan(arguments.run, name).fill
        options: dict[str, Any] = {"temperature": float(temperature), "particles": int(particles)}
        options |= {"model": base} if name == "fill" else {}
        fill(templates[:1], **options)  # Compiles.
        began = time.perf_counter()
        filled = fill(templates, **options)
        seconds = (time.perf_counter() - began) / len(filled)
        for each in filled[: arguments.show]:
            print(way, re.sub(r"___\{\d\}", f"[{each.fills[0]}]", each.template), flush=True)
        excess = bootstrap((log_perplexities([each.text for each in filled]) - of_real).tolist(), templates)
        ratio, low, high = np.exp([excess.value or 0.0, *(excess.interval or (np.nan, np.nan))])
        measured = {"Perplexity over the real texts'": f"{ratio:.2f} ({low:.2f} to {high:.2f})"}
        settings = {"Way": name, "Particles": particles, "Temperature": temperature}
        return settings | measured | {"Seconds a text": f"{seconds:.2f}"}

    of_real = log_perplexities(real)
    protocol.print_table(map(row, arguments.ways))


if __name__ == "__main__":
    main()
