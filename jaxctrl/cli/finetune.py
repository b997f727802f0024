"""`jaxctrl finetune`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import FINETUNE_FLAGS, with_flags
from jaxctrl.cli.terminal import AsJson, cell


@with_flags(FINETUNE_FLAGS)
def command(
    out: Annotated[Path, Option(metavar="DIR", help="The adapter's folder. The same command resumes it.")],
    data: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A label and a text in each row; or with a reward, prompts.")
    ] = None,
    head: Annotated[
        str | None, Option(metavar="NAME|FILE:CLASS", help="A reward for PPO: a class's probability.")
    ] = None,
    words: Annotated[str | None, Option(metavar="NAME|FILE|'A, B'", help="Or how many of these a text has.")] = None,
    scorer: Annotated[str | None, Option(metavar="MODEL:LABEL", help="Or a Hugging Face classifier.")] = None,
    model: Annotated[str, Option(help="A name on the Hugging Face hub, or a folder.")] = "gpt2",
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Train a low-rank adapter: on labelled text with control codes, or on a reward by PPO."""
    runtime.start(with_torch=scorer is not None)
    with terminal.counter("Training") as count:
        report = jaxctrl.finetune(
            data, out, head=head, words=words, scorer=scorer, model=model, on_progress=count, **settings
        )
    shown = {name: (", ".join(value) or None) if name == "codes" else value for name, value in report.items()}
    terminal.show(json.dumps(report) if as_json else "\n".join(f"{name:17}{cell(shown[name])}" for name in shown))
