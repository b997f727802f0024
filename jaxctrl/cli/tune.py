"""`jaxctrl tune`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.prompts import PromptFile, PromptText, prompt_records
from jaxctrl.cli.terminal import AsJson
from jaxctrl.errors import JaxctrlError


@with_flags(OPTIONS, without=("strength", "keep", "log_probs"))
def command(
    prompt: PromptText = None,
    prompts: PromptFile = None,
    out: Annotated[Path, Option(metavar="FILE", help="The control, for generate --control.")] = Path("control.json"),
    page: Annotated[Path | None, Option(metavar="FILE", help="The HTML page.", show_default="beside it")] = None,
    strengths: Annotated[
        str | None, Option(metavar="A,B,...", help="The strengths to try.", show_default="seven, from 0.25 to 3")
    ] = None,
    max_nats: Annotated[
        float | None, Option(help="The budget, in nats from the model.", show_default="half the length; in a chat, all")
    ] = None,
    max_perplexity: Annotated[float, Option(help="And as a multiple of the unsteered perplexity.")] = 1.5,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the method and strength that steer most and still read well. It has eight ordinary prompts of its own."""
    records = prompt_records(prompt, prompts)
    try:
        options |= {} if strengths is None else {"strengths": [float(part) for part in strengths.split(",")]}
    except ValueError:
        raise JaxctrlError("Write the strengths as numbers with commas between them, like 0.5,1,2.") from None
    runtime.start_generating(options, records)
    with terminal.progress() as report:
        tuning = jaxctrl.tune(
            records,
            out,
            page=page,
            max_nats=max_nats,
            max_perplexity=max_perplexity,
            on_progress=lambda now: report("Samples", *now),
            **options,
        )
    if as_json:
        print(json.dumps(tuning._asdict(), default=str))
    else:
        terminal.show_table(tuning.curve)
    choice = f"Strength {tuning.strength} of {tuning.curve[0].method}"
    print(f"{choice} is saved in {tuning.control}. Open {tuning.page} to compare.", file=sys.stderr)
