"""`jaxctrl vector` and its commands."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.terminal import AsJson

app = typer.Typer(help="Distil an instruction into a vector, whose strength is a dial.", no_args_is_help=True)

Out = Annotated[Path, Option(metavar="PATH", help="The file to write, which must not exist yet.")]
Steps = Annotated[int, Option(help="Each learns from four replies.")]
Seed = Annotated[int, Option(help="Decides the replies, and their order.")]


@app.command()
def train(
    instruction: Annotated[str, Option(metavar="TEXT", help='Such as "Talk like a pirate".')],
    model: Annotated[str, Option(metavar="NAME|DIR", help="The vector serves this model alone.")],
    out: Out,
    steps: Steps = 40,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a vector for generate --vector."""
    runtime.start()
    _run(jaxctrl.train_vector, instruction, out, as_json, model=model, steps=steps, seed=seed)


@app.command()
def export(
    vector: Annotated[Path, Argument(metavar="FILE", help="From vector train.")],
    out: Out,
    model: Annotated[str | None, Option(metavar="NAME|DIR", help="Its model.", show_default="as it records")] = None,
    steps: Steps = 40,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a vector again for llama.cpp, and write it as GGUF."""
    runtime.start()
    _run(jaxctrl.export_vector, vector, out, as_json, model=model, steps=steps, seed=seed)


def _run(
    fit: Callable[..., "jaxctrl.VectorReport"], source: str | Path, out: Path, as_json: bool, **settings: object
) -> None:
    with terminal.progress() as show:
        report = fit(source, out, **settings, on_progress=lambda stage, done, total: show(stage, done, total, ""))
    if as_json:
        print(json.dumps(report))
        return
    print(
        f"On {report.replies} held-out replies, the model is {report.before:.2f} nats a token from the instructed one, "
        f"and {report.after:.2f} with the vector."
    )
    if report.answered_after is not None:
        print(f"Replies that answer: {report.answered_before:.0%} without it, and {report.answered_after:.0%} with it.")
