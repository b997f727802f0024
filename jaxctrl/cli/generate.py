"""`jaxctrl generate`."""

import itertools
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.prompts import PromptFile, PromptText, prompt_records
from jaxctrl.errors import require
from jaxctrl.support.json_lines import line_of

if TYPE_CHECKING:
    from jaxctrl.generation.job import Job
    from jaxctrl.generation.samples import Sample

logger = logging.getLogger(__name__)


@with_flags(OPTIONS)
def command(
    prompt: PromptText = None,
    prompts: PromptFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each sample.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JSON Lines here. The same command resumes.")
    ] = None,
    **options: Any,
) -> None:
    """Continue prompts, steered by topics, heads, guides or a description, or with required and banned words."""
    records = prompt_records(prompt, prompts)
    require(records, 'Give a prompt, as in: jaxctrl generate "The lake" --topic space')
    require(as_json or out or not options.get("log_probs"), "--log-probs adds to the JSON. Give --json or --out too.")
    if any("\\n" in stop for stop in options.get("stop", ())):
        logger.warning("A stop has a backslash and an n, and is taken as typed. For a line's end, type $'\\n'.")
    runtime.start()
    from jaxctrl.generation import api
    from jaxctrl.generation.request import prepare

    job, failed = prepare(records or [], options, resumed=out), 0
    if job.rows == 1 and sys.stdout.isatty() and not (as_json or out):
        refuse_failures(_show_growing(job))
        return
    with terminal.progress() as report:
        if out is not None:
            failed = api.write(job, out, lambda now: report("Samples", *now)).failed
        else:
            for sample in api.samples_of(job, lambda now: report("Samples", *now)):
                failed += sample.failed
                if as_json:
                    print(line_of(sample.record()), end="", flush=True)
                elif not sample.failed:
                    terminal.show(_formatted(sample, job))
    refuse_failures(failed)


def refuse_failures(failed: int) -> None:
    require(
        not failed,
        f"{failed} of the samples failed on a number that is not finite, and have no text. "
        "Lower the step size or the weights, and check the head and the model for NaN.",
    )


def _show_growing(job: "Job") -> bool:
    """Returns whether the sample failed."""
    from jaxctrl.generation.api import pieces_of

    pieces = pieces_of(job)
    with terminal.progress():
        first = next(pieces)
    with terminal.growing(_opening(job, 0), _highlights(job, 0)) as extend:
        for piece in itertools.chain([first], pieces):
            extend(piece.text)
    return piece.sample is None or piece.sample.failed


def _opening(job: "Job", index: int) -> str:
    prompt = job.prompts[index]
    return prompt.text + "\n" * (not prompt.is_open)


def _highlights(job: "Job", index: int) -> list[str]:
    required = [entry for choices in job.prompts[index].rules.required for entry in choices]
    return [*job.aim.highlights, *required, *map(str.lower, required), *map(str.title, required)]


def _formatted(sample: "Sample", job: "Job") -> Text:
    index = sample.prompt_index
    text = terminal.highlighted(_opening(job, index), sample.continuation or "", _highlights(job, index))
    if job.rows == 1:
        return text
    score = "" if sample.score is None else f", score {sample.score:.2f}"
    return Text.assemble((f"Prompt {sample.prompt_index}, sample {sample.sample_index}{score}\n", "cyan"), text, "\n")
