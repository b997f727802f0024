"""`jaxctrl guide` and its command."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.terminal import AsJson

app = typer.Typer(help="Learn a guide, which steers at about the price of plain sampling.", no_args_is_help=True)


@app.command()
def train(
    out: Annotated[Path, Option(metavar="PATH", help="The guide's file, which must not exist yet.")],
    data: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A label and a text in each row: TSV, CSV or JSON Lines.")
    ] = None,
    words: Annotated[str | None, Option(metavar="NAME|FILE|'A, B'", help="Or a list of words.")] = None,
    scorer: Annotated[
        str | None, Option(metavar="MODEL[:LABEL]", help="Or a Hugging Face classifier, to rate the model's own text.")
    ] = None,
    samples: Annotated[int, Option(help="How many texts the scorer rates.")] = 1024,
    model: Annotated[str, Option(help="The guide serves every model with this one's tokenizer.")] = "gpt2",
    seed: Annotated[int, Option(help="Decides those texts, and the folds.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a guide from labelled text, a list of words or a classifier, and print what it has learnt."""
    runtime.start(with_torch=scorer is not None)
    with terminal.counter("Writing") as count:
        report = jaxctrl.train_guide(
            data, out, words=words, scorer=scorer, samples=samples, model=model, seed=seed, on_progress=count
        )
    if as_json:
        print(json.dumps(report))
        return
    rows = [
        {"label": label, "gain": (report.gains or {}).get(label), "telling words": ", ".join(own)}
        for label, own in report.words.items()
    ]
    terminal.show_table(rows)
    if report.accuracy is not None:
        print(
            f"Balanced accuracy on {report.texts} held-out texts: {terminal.estimate(report.accuracy, report.interval)}"
        )
