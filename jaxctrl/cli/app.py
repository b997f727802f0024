"""The `jaxctrl` command."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from jaxctrl.cli import (
    benchmark,
    evaluate,
    fill,
    finetune,
    generate,
    guide,
    head,
    maskgan,
    run_pplm,
    runtime,
    serve,
    terminal,
    tune,
    vector,
)
from jaxctrl.errors import JaxctrlError
from jaxctrl.version import __version__

app = typer.Typer(
    help="Controlled text generation in JAX: PPLM and MaskGAN.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("generate")(generate.command)
app.command("fill")(fill.command)
app.command("serve")(serve.command)
app.command("tune")(tune.command)
app.command("finetune")(finetune.command)
app.command("evaluate")(evaluate.command)
app.command("benchmark")(benchmark.command)
app.command("run-pplm")(run_pplm.command)
for about in app.registered_commands:  # Or the list of commands would cut these lines short.
    about.short_help = str(about.callback.__doc__).partition("\n")[0]
app.add_typer(guide.app, name="guide", short_help=guide.app.info.help)
app.add_typer(head.app, name="head")
app.add_typer(vector.app, name="vector")
app.add_typer(evaluate.ab_app, name="ab")
app.add_typer(maskgan.app, name="maskgan")

_INTERRUPTED = 130
_TRAINING = ("finetune", "guide", "head", "maskgan", "vector")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    distributed: Annotated[bool, typer.Option("--distributed", help="Join a cluster that JAX detects.")] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Or join one by hand: process 0's address."),
    ] = None,
    processes: Annotated[int | None, typer.Option(help="How many processes there are.")] = None,
    process_id: Annotated[int | None, typer.Option(help="Which one this is, from 0.")] = None,
) -> None:
    if context.invoked_subcommand in _TRAINING:
        runtime.train_repeatably()
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        runtime.join_hosts(coordinator, processes, process_id)


def main(arguments: list[str] | None = None) -> None:
    """Runs a command, and turns what it refuses into one message and an exit status of 1."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal's encoding may lack some characters.
    logger = logging.getLogger("jaxctrl")
    logger.handlers = [terminal.LogHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="jaxctrl")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            terminal.show_error("Interrupted. Whatever was saved is intact. Run the command again to finish.")
        raise
    except JaxctrlError as error:
        terminal.show_error(str(error))
    except OSError as error:
        terminal.show_error(f"{error}. Check the path, its permissions and the free space, then run the command again.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        terminal.show_error("Out of memory. Lower the batch size or the length, or choose a smaller model.")
    sys.exit(1)
