"""Whether steering by a list raises talk of its subject, or plants its words.

    python experiments/topic_meaning.py

A method is given every other word of a list. One that goes by meaning raises the rest as much as those.
"""

from typing import Any

import protocol

import jaxctrl
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.metrics.side_effects import words_of
from jaxctrl.targets.ordinary_text import ordinary_openings

TOPICS = ("computers", "legal", "military", "politics", "religion", "science", "space")
PROMPTS = ordinary_openings(16)
LENGTH = 32
WAYS: dict[str, dict[str, Any]] = {
    "Plain": {"method": "plain"},
    "The guide with a vector": {"method": "vector", "budget": 24, "guide_candidates": 0},
    "PPLM": {"method": "pplm"},
}


def main() -> None:
    arguments = protocol.parser(__doc__, "gpt2").parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)

    def row(way: str) -> protocol.Record:
        counts: dict[str, list[int]] = {"Given words": [], "Other words": []}
        for task, topic in enumerate(TOPICS):
            words = [word.lower() for word in jaxctrl.read_word_list(topic)]
            for half in (0, 1):  # Each half has its turn, as one may hold the commoner words.
                given = words[half::2]
                others = words[1 - half :: 2]
                aim = "guides" if WAYS[way]["method"] == "vector" else "words"
                options = {aim: ", ".join(given), "length": LENGTH} | WAYS[way]
                for record in protocol.run(arguments.out, model, PROMPTS[half::2], 1, task, **options).records:
                    for found, listed in zip(counts.values(), (given, others), strict=True):
                        found.append(len(set(listed) & set(words_of(record["continuation"]))))
        means = with_intervals({name: bootstrap(found, range(len(found))) for name, found in counts.items()})
        cells = {name: protocol.with_interval(means, name, digits=2) for name in counts}
        return {"Way": way, "Texts": len(TOPICS) * len(PROMPTS)} | cells

    protocol.print_table(map(row, WAYS))


if __name__ == "__main__":
    main()
