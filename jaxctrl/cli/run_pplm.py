"""`jaxctrl run-pplm`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import SCRIPT_FLAGS, with_flags
from jaxctrl.cli.generate import refuse_failures
from jaxctrl.io.json_lines import line_of

if TYPE_CHECKING:
    from jaxctrl.engine.samples import Sample


@with_flags(SCRIPT_FLAGS)
def command(
    no_cuda: Annotated[bool, Option("--no_cuda", help="Run on the CPU.")] = False,
    colorama: Annotated[bool, Option("--colorama", help="Colour the bag's words.")] = False,
    verbosity: Annotated[
        Literal["quiet", "regular", "verbose", "very_verbose"],
        Option(help="From verbose on, print the losses to stderr."),
    ] = "regular",
    as_json: Annotated[
        bool, Option("--json", help="Print a JSON line for each steered sample, with its losses.")
    ] = False,
    **flags: object,
) -> None:
    """Run a command line written for the PPLM authors' run_pplm.py."""
    runtime.start(cpu_only=no_cuda)
    from jaxctrl.cli.pplm_script.script import translate

    runs = translate(flags)
    failed = 0
    request = runs.steered.requests[0]
    start = request.spec.pretrained.decode(request.prompt.token_ids[:1])
    with terminal.progress() as report:
        if not as_json:
            terminal.show(f"= Prefix of sentence =\n{start}{request.prompt.text}\n\n{'=' * 80}")
            unsteered = next(runs.unsteered.samples(lambda now: report("Unperturbed", *now)))
            _show("Unperturbed generated text", start, unsteered, ())
        for steered in runs.steered.samples(lambda now: report("Perturbed", *now)):
            failed = failed + steered.failed
            losses = steered.losses.tolist()
            if losses and len(request.prompt.token_ids) == 1:  # With an empty past there is nothing to update.
                losses[0] = []
            if verbosity in ("verbose", "very_verbose"):
                for token_losses in losses:
                    print("pplm_loss", *(f"{loss:.4f}" for loss in token_losses), file=sys.stderr)
            if as_json:
                sys.stdout.write(line_of(steered.record() | {"losses": losses}))
            else:
                words = request.spec.wanted_words if colorama else ()
                _show(f"Perturbed generated text {steered.sample_index + 1}", start, steered, words)
    refuse_failures(failed)


def _show(title: str, start: str, sample: "Sample", coloured: Sequence[str]) -> None:
    if not sample.failed:
        terminal.show(f"= {title} =")
        text = terminal.highlighted(start + sample.prompt, f"{sample.continuation}\n", coloured, "red")
        terminal.show(text, force_colour=bool(coloured))
