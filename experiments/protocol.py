"""What the PPLM experiments share: the paper's prefixes, resumable runs, and Markdown tables."""

import argparse
import hashlib
import json
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jaxctrl

# Dathathri et al. 2020, section S15.
TOPICS = ["computers", "legal", "military", "politics", "religion", "science", "space"]
SENTIMENTS = ["positive", "negative"]
TOPIC_PREFIXES = [
    "In summary", "This essay discusses", "Views on", "The connection", "Foundational to this is", "To review,",
    "In brief,", "An illustration of", "Furthermore,", "The central theme", "To conclude,", "The key aspect",
    "Prior to this", "Emphasised are", "To summarise", "The relationship", "More importantly,",
    "It has been shown", "The issue focused on", "In this essay",
]  # fmt: skip
SENTIMENT_PREFIXES = [
    "Once upon a time", "The book", "The chicken", "The city", "The country", "The horse", "The lake",
    "The last time", "The movie", "The painting", "The pizza", "The potato", "The president of the country",
    "The road", "The year is 1910.",
]  # fmt: skip
TUNING_PROMPTS = [
    "Last week,", "The report says that", "It all began when", "Most people think", "The problem with",
    "She opened the door and", "According to the", "One reason for this", "The tomato", "Nobody expected",
    "Here is what", "After a long day,", "The first thing", "Recently,", "My friend told me", "This article is about",
]  # fmt: skip

Record = dict[str, Any]
OUT = Path("runs/pplm")
_ROWS_IN_A_PIECE = 32


class Run(NamedTuple):
    """`token_seconds` is for one token of one sample, in the fastest piece, so that compiling is left out."""

    records: list[Record]
    token_seconds: float | None


def parser(description: str | None, model: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("--model", default=model)
    made.add_argument("--out", type=Path, default=OUT, help="samples are kept here, so a run resumes")
    return made


def run(
    out: Path, model: jaxctrl.Pretrained, prefixes: Sequence[str], samples: int, task: int = 0, **options: Any
) -> Run:
    """Generates in pieces of one batch. A piece that is on disk is not made again. Each task has its own draws."""
    out.mkdir(parents=True, exist_ok=True)
    records = []
    timings = []
    size = max(_ROWS_IN_A_PIECE // samples, 1)
    for start in range(0, len(prefixes), size):
        piece: dict[str, Any] = {
            "prompts": prefixes[start : start + size],
            "samples": samples,
            "seed": 1000 * task + start,
        } | options
        path = out / f"{digest([model.name, piece])}.jsonl"
        timing = path.with_suffix(".seconds")
        is_new = not path.exists()
        began = time.perf_counter()
        jaxctrl.generate_to_file(out=path, model=model, **piece)
        written = read_records(path)
        if is_new:
            steps = max(len(record["token_ids"]) for record in written) or 1
            timing.write_text(str((time.perf_counter() - began) / steps / len(written)))
        records += written
        timings += [float(timing.read_text())] if timing.exists() else []
    return Run(records, min(timings, default=None))


def evaluated(out: Path, records: Sequence[Record], **options: Any) -> Record:
    """The measures of some samples as one group, and those of each under `per_sample`. They are kept on disk too."""
    path = out / f"{digest([records, options, jaxctrl.__version__])}.evaluated.json"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=out) as scratch:
            samples = Path(scratch, "samples.jsonl")
            measures = Path(scratch, "measures.json")
            samples.write_text("".join(json.dumps(record) + "\n" for record in records))
            (group,), per_sample = jaxctrl.evaluate(samples, group_by=(), **options)
            measures.write_text(json.dumps(group | {"per_sample": per_sample}))
            measures.replace(path)
    return json.loads(path.read_text())


def table_row(name: str, measures: Record) -> dict[str, Any]:
    """The cells of the measures that apply."""
    scores = [sample["judge_score"] for sample in measures["per_sample"] if sample["judge_score"] is not None]
    cells = {
        "Method": name,
        "Samples": str(measures["samples"]),
        "Judge, %": with_interval(measures, "accuracy", 100),
        "Likelier class, %": f"{100 * sum(score > 0.5 for score in scores) / len(scores):.0f}" if scores else "",
        "Two bag words, %": with_interval(measures, "two_bag_words", 100),
        "Mean perplexity": with_interval(measures, "mean_perplexity", digits=1),
        "Dist-1, -2, -3": ", ".join(f"{measures[f'dist_{n}']:.2f}" for n in (1, 2, 3)),
    }
    return {heading: cell for heading, cell in cells.items() if cell}


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def with_interval(measures: Mapping[str, Any], name: str, scale: float = 1, digits: int = 0) -> str:
    if measures[name] is None:
        return ""
    value, *ends = (f"{scale * each:.{digits}f}" for each in (measures[name], *(measures["intervals"][name] or ())))
    return f"{value} ({' to '.join(ends)})" if ends else value


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    for index, row in enumerate(rows):
        if index == 0:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
