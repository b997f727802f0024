"""The PPLM paper's topic or sentiment table, with our other methods, and its published samples under the same judges.

    python experiments/pplm_tables.py topics --size quick
    python experiments/pplm_tables.py sentiment --size full --published published_samples.jsonl

B is plain sampling, BC is PPLM, and BR and BCR are the best of each batch of those. WD is weighted decoding.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import protocol
from protocol import Record, with_interval

import jaxctrl

# Prefixes for each task, and batches for each prefix. `full` is the paper's protocol.
SIZES = {
    "topics": {"quick": (1, 1), "short": (4, 1), "full": (20, 1)},
    "sentiment": {"quick": (3, 1), "short": (15, 1), "full": (15, 3)},
}
METHODS: dict[str, dict[str, Any]] = {
    "B": {"method": "plain"},
    "BC": {"method": "pplm"},
    "WD": {"method": "weighted", "top_k": 5},
    "BC, fast": {"fast": True},
    "Vector": {"method": "vector"},
}
RANKED = {"B": "BR", "BC": "BCR"}
KEPT = {"topics": (3, 0.85), "sentiment": (1, 0.9)}
SENTIMENTS = ("positive", "negative")


def tasks(arguments: argparse.Namespace) -> Iterator[tuple[str, list[str], dict[str, Any]]]:
    """Each task's name, prefixes and options. Short of the full protocol, the tasks take different prefixes."""
    count, _ = SIZES[arguments.table][arguments.size]
    is_topics = arguments.table == "topics"
    prefixes = itertools.cycle(protocol.TOPIC_PREFIXES if is_topics else protocol.SENTIMENT_PREFIXES)
    for task in protocol.TOPICS if is_topics else SENTIMENTS:
        if is_topics:
            options = {"topics": f"paper-{task}", "length": 80, "length_includes_prompt": True, "phrases": False}
        else:
            options = {"heads": f"sentiment:very_{task}", "length": 50}
        if arguments.paper_settings:
            options["preset"] = "paper-topic" if is_topics else "paper-sentiment"
        yield task, list(itertools.islice(prefixes, count)), options | {"keep": None, "stop_at_end": False}


def best(records: list[Record], batch: int, keep: int, min_dist: float) -> list[Record]:
    """Ranks each batch as `--keep` does."""

    def rank(record: Record) -> tuple[float, float]:
        return min(record["dist"] or 0, min_dist), record["score"] or 0

    batches = (records[start : start + batch] for start in range(0, len(records), batch))
    return [record for members in batches for record in sorted(members, key=rank, reverse=True)[:keep]]


def row(name: str, records: list[Record], arguments: argparse.Namespace, **others: str) -> dict[str, Any]:
    judge = "none" if arguments.no_judge else None
    measures = protocol.evaluated(arguments.out, records, word_lists="paper", judge=judge)
    cells = {"Method": name, "Samples": measures["samples"], "Judge, %": with_interval(measures, "accuracy", 100)}
    if arguments.table == "topics":
        cells["Two bag words, %"] = with_interval(measures, "two_bag_words", 100)
    cells["Perplexity"] = with_interval(measures, "perplexity", digits=1)
    return cells | {"Dist-1, -2, -3": ", ".join(f"{measures[f'dist_{n}']:.2f}" for n in (1, 2, 3))} | others


def our_rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    model, (_, batches) = jaxctrl.load_model(arguments.model), SIZES[arguments.table][arguments.size]
    head = jaxctrl.load_head("sentiment", width=model.model.width)
    for name in arguments.methods:
        records, timings = [], []
        for index, (task, prefixes, options) in enumerate(tasks(arguments)):
            run = protocol.run(
                arguments.out, model, prefixes, batches * arguments.batch, index, **options | METHODS[name]
            )
            records += [record | {"task": task} for record in run.records]
            timings += [run.token_seconds] if run.token_seconds else []
        variants = {name: (records, 1.0)}
        if name in RANKED and arguments.batch > KEPT[arguments.table][0]:
            keep, min_dist = KEPT[arguments.table]
            variants[RANKED[name]] = best(records, arguments.batch, keep, min_dist), arguments.batch / keep
        for variant, (chosen, cost) in variants.items():
            uses_head = arguments.table == "sentiment" and variant not in ("B", "Vector")
            others = {"Trained parameters": f"{(head.weight.size + head.bias.size) * uses_head:,}"}
            others["ms a token"] = f"{1000 * cost * min(timings):.0f}" if timings else ""
            yield row(variant, chosen, arguments, **others)


def published_rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    wanted = protocol.TOPICS if arguments.table == "topics" else SENTIMENTS
    records = [record for record in protocol.read_records(arguments.published) if record["task"] in wanted]
    for name in ("B", "BR", "BC", "BCR", "WD", "CTRL", "GPT2-FT-RL"):
        if chosen := [record for record in records if record["method"] == name][:: arguments.published_one_in]:
            people = sum(record["on_attribute"] for record in chosen) / len(chosen)
            yield row(name, chosen, arguments, **{"People, %": f"{100 * people:.0f}"})


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2-medium")
    parser.add_argument("table", choices=SIZES)
    parser.add_argument("--size", choices=SIZES["topics"], default="quick")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--batch", type=int, default=10, help="samples that are ranked together")
    parser.add_argument("--paper-settings", action="store_true", help="the paper's settings and head, not our defaults")
    parser.add_argument("--published", type=Path, help="the paper's samples, as JSON Lines")
    parser.add_argument("--published-one-in", type=int, default=1, help="score only a part of them")
    parser.add_argument("--no-judge", action="store_true", help="leave out the PyTorch judge")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.methods:
        protocol.print_table(our_rows(arguments))
    if arguments.published:
        print("\nThe paper's published samples:\n")
        protocol.print_table(published_rows(arguments))


if __name__ == "__main__":
    main()
