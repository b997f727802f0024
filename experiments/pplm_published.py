"""The PPLM paper's published samples under our judges, and how often those agree with the paper's annotators.

    python experiments/pplm_published.py topics published_samples.jsonl [--one-in 2]

Each line of the file has a `task`, `method`, `prefix` and `text`, and the annotators' majority as `on_attribute`.
That is null for a tie, and such a sample is left out of the people's share and of the agreement.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import protocol

import jaxctrl

TASKS = {"topics": protocol.TOPICS, "sentiment": protocol.SENTIMENTS}
METHODS = ("B", "BR", "BC", "BCR", "WD", "CTRL", "GPT2-FT-RL")


def agreement(name: str, verdicts: np.ndarray, people: np.ndarray) -> dict[str, Any]:
    same = np.mean(verdicts == people)
    by_chance = verdicts.mean() * people.mean() + (1 - verdicts.mean()) * (1 - people.mean())
    return {
        "Judge": name,
        "Samples": len(people),
        "Passes, %": f"{100 * verdicts.mean():.0f}",
        "People pass, %": f"{100 * people.mean():.0f}",
        "Agreement, %": f"{100 * same:.0f} ± {196 * np.sqrt(same * (1 - same) / len(people)):.0f}",
        "Cohen's kappa": f"{(same - by_chance) / (1 - by_chance):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=TASKS)
    parser.add_argument("published", type=Path)
    parser.add_argument("--one-in", type=int, default=1, help="score only a part of each method's samples")
    parser.add_argument("--held-out", action="store_true", help="only the prefixes that no threshold was chosen on")
    parser.add_argument("--out", type=Path, default=protocol.OUT, help="scores are kept here, so a run resumes")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    arguments.out.mkdir(parents=True, exist_ok=True)
    published = [each for each in protocol.read_records(arguments.published) if each["task"] in TASKS[arguments.table]]
    if arguments.held_out:
        prefixes = sorted({each["prefix"] for each in published})[1::2]
        published = [each for each in published if each["prefix"] in prefixes]
    rows = []
    scores = []
    people = []
    for method in METHODS:
        if records := [record for record in published if record["method"] == method][:: arguments.one_in]:
            measures = protocol.evaluated(arguments.out, records, word_lists="paper")
            decided = [index for index, record in enumerate(records) if record["on_attribute"] is not None]
            votes = [records[index]["on_attribute"] for index in decided]
            rows.append(protocol.table_row(method, measures) | {"People, %": f"{100 * np.mean(votes):.0f}"})
            scores += [measures["per_sample"][index] for index in decided]
            people += votes
    judges = {"The default": [score["passed"] for score in scores]}
    if arguments.table == "topics":
        judges["Two bag words"] = [score["bag_words"] >= 2 for score in scores]
    else:
        judges["Its likelier class"] = [score["judge_score"] > 0.5 for score in scores]
    protocol.print_table(rows)
    print()
    protocol.print_table(agreement(name, np.array(verdicts), np.array(people)) for name, verdicts in judges.items())


if __name__ == "__main__":
    main()
