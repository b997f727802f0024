"""`jaxctrl benchmark`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.evaluate import show_measures
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.terminal import AsJson


@with_flags(OPTIONS, without=("log_probs", "preset"))
def command(
    name: Annotated[str, Argument(metavar="sentiment|topics|chat", help="After DExperts, FUDGE and AxBench.")],
    out: Annotated[Path, Option(metavar="DIR", help="Keeps the samples, so the same command resumes.")] = Path(
        "runs/benchmarks"
    ),
    data: Annotated[Path | None, Option(metavar="PATH", help="Its own files.", show_default="fetched")] = None,
    split: Annotated[str, Option(help="tune, to choose settings on; or report.")] = "report",
    size: Annotated[str, Option(help="full, as published; or small, for two cores.")] = "full",
    prompts: Annotated[int | None, Option(help="Use only this many prompts of each task.")] = None,
    only: Annotated[str | None, Option(metavar="TEXT", help="Run only the tasks with this in their name.")] = None,
    theirs: Annotated[Path | None, Option(metavar="FILE", help="Measure someone else's samples instead.")] = None,
    perplexity_model: Annotated[str | None, Option(help="A hub name or a folder.", show_default="its own")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure a way of steering under a published protocol. Its model and sampling replace the defaults below."""
    runtime.start(with_torch=True)
    run: Any = {"data": data, "split": split, "size": size, "prompts": prompts, "only": only, "theirs": theirs}
    with terminal.progress() as report:
        rows = jaxctrl.run_benchmark(
            name,
            out,
            perplexity_model=perplexity_model,
            on_progress=lambda stage, done, total: report(stage, done, total, ""),
            **run | options,
        )
    show_measures(rows, as_json)
