"""`jaxctrl head` and its commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.terminal import AsJson

app = typer.Typer(help="Train and test classifiers to steer with.", no_args_is_help=True)

Data = Annotated[Path, Argument(metavar="FILE", help="A label and a text in each row: TSV, CSV or JSON Lines.")]


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="PATH", help="The head's file, which must not exist yet.")],
    model: Annotated[str, Option(help="A model on the Hugging Face hub, or a folder.")] = "gpt2",
    seed: Annotated[int, Option(help="Deals the texts into folds.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a linear head to labelled text, and print its cross-validated accuracy, with a 95% interval."""
    runtime.start()
    with terminal.counter("Reading") as count:
        report = jaxctrl.train_head(data, out, model=model, seed=seed, on_progress=count)
    _show(report, "cross-validated accuracy", as_json)


@app.command()
def test(
    head: Annotated[str, Argument(metavar="HEAD", help="A head's name or file.")],
    data: Data,
    model: Annotated[str | None, Option(help="A hub name or a folder.", show_default="the head's own")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a head's accuracy on labelled text."""
    runtime.start()
    with terminal.counter("Reading") as count:
        report = jaxctrl.evaluate_head(head, data, model=model, on_progress=count)
    _show(report, "accuracy", as_json)


def _show(report: dict[str, Any], measure: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    rows = [*report["classes"].items(), ("all", report)]
    terminal.show_table(
        [
            {"class": name, "texts": row["texts"], measure: terminal.estimate(row["accuracy"], row["interval"])}
            for name, row in rows
        ]
    )
