"""`jaxctrl run-pplm`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import SCRIPT_FLAGS, with_flags
from jaxctrl.cli.generate import refuse_failures
from jaxctrl.support.json_lines import line_of

if TYPE_CHECKING:
    from jaxctrl.generation.job import Job
    from jaxctrl.generation.samples import Sample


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
    **flags: Any,
) -> None:
    """Run a command line written for the PPLM authors' run_pplm.py."""
    runtime.start(cpu_only=no_cuda)
    from jaxctrl.generation.api import samples_of
    from jaxctrl.generation.authors_script import translate

    jobs, failed = translate(flags), 0
    with terminal.progress() as report:
        if not as_json:
            terminal.show(
                f"= Prefix of sentence =\n{_start_token(jobs.steered)}{jobs.steered.prompts[0].text}\n\n{'=' * 80}"
            )
            unsteered = next(samples_of(jobs.unsteered, lambda now: report("Unperturbed", *now)))
            _show("Unperturbed generated text", unsteered, jobs.unsteered, colorama)
        for steered in samples_of(jobs.steered, lambda now: report("Perturbed", *now)):
            failed += steered.failed
            losses = _losses(steered, jobs.steered)
            if verbosity in ("verbose", "very_verbose"):
                for token_losses in losses:
                    print("pplm_loss", *(f"{loss:.4f}" for loss in token_losses), file=sys.stderr)
            if as_json:
                sys.stdout.write(line_of(steered.record() | {"losses": losses}))
            else:
                _show(f"Perturbed generated text {steered.sample_index + 1}", steered, jobs.steered, colorama)
    refuse_failures(failed)


def _losses(sample: "Sample", job: "Job") -> list[list[float]]:
    """With an empty past there is nothing to update, so the first token has no losses."""
    losses = sample.losses.tolist()
    return [[], *losses[1:]] if losses and len(job.prompts[0].token_ids) == 1 else losses


def _start_token(job: "Job") -> str:
    return job.pretrained.decode(job.prompts[0].token_ids[:1])


def _show(title: str, sample: "Sample", job: "Job", colour: bool) -> None:
    if not sample.failed:
        words = job.aim.highlights if colour else []
        terminal.show(f"= {title} =")
        prompt = _start_token(job) + sample.prompt
        terminal.show(terminal.highlighted(prompt, f"{sample.continuation}\n", words, "red"), force_colour=colour)
