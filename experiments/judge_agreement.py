"""How often the topic judge, and counting bag words, agree with the majority of the PPLM paper's annotators.

python experiments/judge_agreement.py published_samples.jsonl [--one-in 10]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import protocol

import jaxctrl


def agreement(name: str, verdicts: np.ndarray, people: np.ndarray) -> dict[str, Any]:
    same = np.mean(verdicts == people)
    by_chance = verdicts.mean() * people.mean() + (1 - verdicts.mean()) * (1 - people.mean())
    return {
        "Judge": name,
        "Samples": len(people),
        "On topic, %": f"{100 * verdicts.mean():.0f}",
        "By people, %": f"{100 * people.mean():.0f}",
        "Agreement, %": f"{100 * same:.0f} ± {196 * np.sqrt(same * (1 - same) / len(people)):.0f}",
        "Cohen's kappa": f"{(same - by_chance) / (1 - by_chance):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("published", type=Path)
    parser.add_argument("--one-in", type=int, default=1)
    arguments = parser.parse_args()
    records = [record for record in protocol.read_records(arguments.published) if record["task"] in protocol.TOPICS]
    records = records[:: arguments.one_in]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "samples.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        rows = jaxctrl.evaluate(path, perplexity_model="none", word_lists="paper").samples
    people = np.array([record["on_attribute"] for record in records])
    judges = {"Zero-shot": [row["passed"] for row in rows], "Two bag words": [row["bag_words"] >= 2 for row in rows]}
    protocol.print_table(agreement(name, np.array(verdicts), people) for name, verdicts in judges.items())


if __name__ == "__main__":
    main()
