"""`jaxctrl generate`."""

import itertools
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.prompts import PromptFile, PromptText, prompt_records
from jaxctrl.errors import require
from jaxctrl.io.json_lines import line_of

if TYPE_CHECKING:
    from jaxctrl.engine.runs import Run
    from jaxctrl.engine.samples import Sample
    from jaxctrl.requests.request import Request

logger = logging.getLogger(__name__)


@with_flags(OPTIONS)
def command(
    prompt: PromptText = None,
    prompts: PromptFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each sample.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JSON Lines here. The same command resumes.")
    ] = None,
    **options: object,
) -> None:
    """Continue prompts, with steering, with required and banned words, or in a given shape.

    \b
      jaxctrl generate "The potato" --topic space --budget 10
      jaxctrl generate "Our offer:" --require "Lisbon, ferry" --ban cheap
      jaxctrl generate --prompts prompts.csv --guide positive --out samples.jsonl
    """
    records = prompt_records(prompt, prompts)
    require(records, 'Give a prompt, as in: jaxctrl generate "The lake" --topic space')
    require(as_json or out or not options.get("log_probs"), "--log-probs adds to the JSON. Give --json or --out too.")
    runtime.start_generating(options, records)
    from jaxctrl.engine import sample_file
    from jaxctrl.engine.runs import Run
    from jaxctrl.requests.planner import Planner

    run = Run(Planner(options), records)
    failed = 0
    is_one = out is None and run.total == 1
    if is_one and sys.stdout.isatty() and not as_json:
        refuse_failures(_show_growing(run))
        return
    with terminal.progress() as report:
        if out is not None:
            failed = sample_file.write(run, out, lambda now: report("Samples", *now)).failed
        else:
            for sample in run.samples(lambda now: report("Samples", *now)):
                failed += sample.failed
                if as_json:
                    print(line_of(sample.record()), end="", flush=True)
                elif not sample.failed:
                    terminal.show(_formatted(sample, run.requests[sample.prompt_index], is_one))
    refuse_failures(failed)


def refuse_failures(failed: int) -> None:
    """Ends the command with an error if any sample failed."""
    require(
        not failed,
        f"{failed} of the samples failed on a number that is not finite, and have no text. "
        "Lower the step size or the weights, and check the head and the model for NaN.",
    )


def _show_growing(run: "Run") -> bool:
    """Prints one sample as it is written. Returns whether it failed."""
    with terminal.progress():
        pieces = run.pieces(streams=True)
        request = run.requests[0]
        first = next(pieces)
    with terminal.growing(_opening(request), _highlights(request)) as extend:
        for piece in itertools.chain([first], pieces):
            extend(piece.text)
    return piece.sample is None or piece.sample.failed


def _opening(request: "Request") -> str:
    """Returns what is printed before a sample. A shaped text stands alone, so that another program can read it."""
    if request.spec.rules.shape:
        return ""
    return request.prompt.text if request.prompt.is_open else f"{request.prompt.text}\n"


def _highlights(request: "Request") -> list[str]:
    required = request.spec.rules.entries
    return [*request.spec.wanted_words, *required, *map(str.lower, required), *map(str.title, required)]


def _formatted(sample: "Sample", request: "Request", is_one: bool) -> Text:
    text = terminal.highlighted(_opening(request), sample.continuation or "", _highlights(request))
    if is_one:
        return text
    score = "" if sample.score is None else f", score {sample.score:.2f}"
    return Text.assemble((f"Prompt {sample.prompt_index}, sample {sample.sample_index}{score}\n", "cyan"), text, "\n")
