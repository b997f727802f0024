"""`jaxctrl evaluate`, and `jaxctrl ab` for human raters."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.terminal import AsJson
from jaxctrl.evaluation.ab_sheets import key_path
from jaxctrl.settings import Values

ab_app = typer.Typer(help="Compare two methods blind, with human raters.", no_args_is_help=True)

Samples = Annotated[
    list[Path], Argument(metavar="SAMPLES...", help="JSON Lines with a text, and optionally prompt, task and method.")
]


def command(
    samples: Samples,
    judge: Annotated[
        str | None, Option(metavar="MODEL:LABEL", help="A Hugging Face classifier, or none.", show_default="by task")
    ] = None,
    perplexity_model: Annotated[str, Option(help="A hub name, a folder, or none.")] = "openai-community/openai-gpt",
    protocol: Annotated[
        str, Option(help="paper scores whole texts; continuations leaves out the prompts, as later papers do.")
    ] = "paper",
    group_by: Annotated[str, Option(metavar="FIELD,...", help="The fields that make a group.")] = "task,method",
    word_lists: Annotated[
        str | None, Option(metavar="paper|DIR", help="Each task's list, for two_bag_words.", show_default="its own")
    ] = None,
    per_sample: Annotated[bool, Option("--per-sample", help="Print a JSON line for each sample instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure perplexity, diversity and control, with 95% intervals."""
    runtime.start(with_torch=judge != "none")
    with terminal.progress() as report:
        result = jaxctrl.evaluate(
            samples,
            judge=judge,
            perplexity_model=perplexity_model,
            protocol=protocol,
            group_by=[name.strip() for name in group_by.split(",") if name.strip()],
            word_lists=word_lists,
            on_progress=lambda stage, done, total: report(stage, done, total, ""),
        )
    show_measures(result.samples if per_sample else result.groups, as_json or per_sample)


@ab_app.command()
def write(
    samples: Samples,
    out: Annotated[Path, Option(metavar="SHEET.csv", help="The sheet. Its key is written beside it.")],
    methods: Annotated[list[str] | None, Option("--method", help="Give the two methods to compare.")] = None,
    seed: Annotated[int, Option(help="Decides the order and the sides.")] = 0,
) -> None:
    """Write a shuffled sheet of paired texts."""
    pairs = jaxctrl.write_ab_sheet(samples, out, methods=methods or (), seed=seed)
    print(
        f"Wrote {pairs} pairs to {out}; keep {key_path(out)} from the raters. Under choice they write which text has "
        "the attribute: A, B, both or neither. Fluency, from 1 to 5, is optional.",
        file=sys.stderr,
    )


@ab_app.command()
def tally(
    sheets: Annotated[list[Path], Argument(metavar="SHEET...", help="A filled sheet from each rater.")],
    key: Annotated[Path | None, Option(metavar="FILE", help="The key.", show_default="beside the first sheet")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the raters' votes, by majority for each pair."""
    show_measures(jaxctrl.tally_ab_sheets(sheets, key=key), as_json)


def show_measures(rows: Sequence[Values], as_json: bool) -> None:
    """Prints rows as JSON Lines, or as a table with intervals."""
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
        return
    names = [name for name in rows[0] if name != "intervals" and any(row[name] not in (None, {}) for row in rows)]
    terminal.show_table(
        [{name: terminal.estimate(row[name], row["intervals"].get(name)) for name in names} for row in rows]
    )
