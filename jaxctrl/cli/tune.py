"""`jaxctrl tune`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import jaxctrl
from jaxctrl.cli import options, runtime, terminal
from jaxctrl.cli.options import setting
from jaxctrl.cli.terminal import AsJson
from jaxctrl.errors import JaxctrlError


def command(
    prompt: options.Prompt = None,
    prompts: options.Prompts = None,
    out: Annotated[Path, Option(metavar="FILE", help="The control, for generate --control.")] = Path("control.json"),
    page: Annotated[Path | None, Option(metavar="FILE", help="The HTML page.", show_default="beside it")] = None,
    model: options.Model = None,
    topics: options.Topics = None,
    words: options.Words = None,
    heads: options.Heads = None,
    avoid: options.Avoid = None,
    method: options.Method = None,
    fast: options.Fast = None,
    chat: options.Chat = None,
    strengths: Annotated[
        str | None, Option(metavar="A,B,...", help="The strengths to try.", show_default="seven, from 0.25 to 3")
    ] = None,
    max_perplexity: Annotated[float, Option(help="The budget, as a multiple of the unsteered perplexity.")] = 1.5,
    min_dist: Annotated[float | None, setting("min_dist", "The budget for repetition: the lowest mean Dist.")] = None,
    samples: Annotated[int | None, setting("samples", "Samples for each prompt and strength.")] = None,
    length: options.Length = None,
    seed: options.Seed = None,
    as_json: AsJson = False,
    dtype: options.Dtype = "float32",
    batch_size: options.BatchSize = None,
) -> None:
    """Find the strongest steering that still reads well. Without prompts, it uses eight ordinary openings."""
    given = options.given(locals(), "prompt", "prompts", "as_json")
    records = options.prompt_records(prompt, prompts)
    try:
        given |= {} if strengths is None else {"strengths": [float(part) for part in strengths.split(",")]}
    except ValueError:
        raise JaxctrlError("Write the strengths as numbers with commas between them, like 0.5,1,2.") from None
    runtime.start()
    with terminal.progress() as report:
        tuning = jaxctrl.tune(records, on_progress=lambda now: report("Samples", *now), **given)
    if as_json:
        print(json.dumps(tuning._asdict(), default=str))
    else:
        terminal.show_table(tuning.curve)
    print(f"Strength {tuning.strength} is saved in {tuning.control}. Open {tuning.page} to compare.", file=sys.stderr)
