"""`jaxctrl guide` and its command."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.terminal import AsJson
from jaxctrl.io.labelled import read_labelled

app = typer.Typer(help="Learn a guide, which steers at about the price of plain sampling.", no_args_is_help=True)


@app.command()
def train(
    out: Annotated[Path, Option(metavar="PATH", help="The guide's file, which must not exist yet.")],
    data: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="A label and a text in each row: TSV, CSV or JSON Lines.")
    ] = None,
    words: Annotated[str | None, Option(metavar="NAME|FILE|'A, B'", help="Or a list of words.")] = None,
    scorer: Annotated[
        str | None, Option(metavar="MODEL[:LABEL]", help="A Hugging Face classifier, alone or beside the files.")
    ] = None,
    avoid: Annotated[
        str | None, Option(metavar="LABEL", help="Learn only to hold this label back, and to leave other text alone.")
    ] = None,
    samples: Annotated[int, Option(help="How many texts the model writes to learn from.")] = 1024,
    model: Annotated[
        list[str] | None, Option(help="The model to steer, or several with one tokenizer.", show_default="gpt2")
    ] = None,
    seed: Annotated[int, Option(help="Decides those texts, and which lines the judge gets.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a guide from labelled text, a list of words or a classifier, and show how each label steers."""
    runtime.start(with_torch=scorer is not None)
    source, labels = _source(data or [])
    with terminal.counter("Learning") as count:
        report = jaxctrl.train_guide(
            source,
            out,
            labels=labels,
            words=words,
            scorer=scorer,
            avoid=avoid,
            samples=samples,
            model=model or "gpt2",
            seed=seed,
            on_progress=count,
        )
    if as_json:
        print(json.dumps(report))
    else:
        _show(report)


def _source(paths: Sequence[Path]) -> tuple[Path | list[str] | None, list[str] | None]:
    """Returns one file as it is, and joins the rows of several."""
    if len(paths) < 2:
        return next(iter(paths), None), None
    tables = [read_labelled(path) for path in paths]
    return [text for table in tables for text in table.texts], [label for table in tables for label in table.labels]


def _show(report: "jaxctrl.GuideReport") -> None:
    terminal.show_table([{"label": label, "telling words": ", ".join(own)} for label, own in report.words.items()])
    if report.accuracy is not None:
        accuracy = terminal.estimate(report.accuracy, report.interval)
        print(f"Balanced accuracy of the words on {report.texts} held-out texts: {accuracy}")
    for model, of_model in itertools.groupby(report.trials, key=lambda trial: trial.model):
        trials = list(of_model)
        terminal.show(f"\nFresh texts by {model} that have the label:")
        terminal.show_table(list(map(_row, trials)))
        for trial in trials:
            terminal.show("\n  ".join([f"\n{trial.label}:", *(" ".join(text.split()) for text in trial.texts)]))


def _row(trial: "jaxctrl.GuideTrial") -> dict[str, object]:
    return {
        "label": trial.label,
        "plain": f"{trial.before:.0%}",
        "steered": f"{trial.after:.0%}",
        "steers": "yes" if trial.steers else "no",
        "nats": f"{trial.nats:.1f}",
        "planted words": {word: f"+{rise:.0%}" for word, rise in trial.planted_words.items()},
    }
