"""`jaxctrl run-pplm`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.generate import refuse_failures
from jaxctrl.generation.sample_log import line_of

if TYPE_CHECKING:
    from jaxctrl.generation.job import Job
    from jaxctrl.generation.samples import Sample


def command(
    pretrained_model: Annotated[
        str | None,
        Option("--pretrained_model", "-M", help="A hub name or a folder.", show_default="gpt2-medium"),
    ] = None,
    cond_text: Annotated[str, Option("--cond_text", help="The prompt.")] = "The lake",
    uncond: Annotated[bool, Option("--uncond", help="Use no prompt.")] = False,
    num_samples: Annotated[int, Option("--num_samples", help="Steered samples.")] = 1,
    bag_of_words: Annotated[str | None, Option("--bag_of_words", "-B", help="Names or files, joined by ';'.")] = None,
    discrim: Annotated[str | None, Option("--discrim", "-D", help="sentiment, clickbait, toxicity or generic.")] = None,
    discrim_weights: Annotated[str | None, Option("--discrim_weights", help="A generic head's .pt file.")] = None,
    discrim_meta: Annotated[str | None, Option("--discrim_meta", help="Its JSON file.")] = None,
    class_label: Annotated[str, Option("--class_label", help="The class, by number or name.")] = "-1",
    length: Annotated[int, Option(help="New tokens.")] = 100,
    stepsize: Annotated[float, Option(help="The strength of the steering.")] = 0.02,
    temperature: Annotated[float, Option(help="Of the steered distribution alone.")] = 1.0,
    top_k: Annotated[int, Option("--top_k", help="Draw from this many tokens.")] = 10,
    sample: Annotated[bool, Option("--sample", help="Sample, instead of taking the likeliest token.")] = False,
    num_iterations: Annotated[int, Option("--num_iterations", help="Updates for each token.")] = 3,
    grad_length: Annotated[int, Option("--grad_length", help="Stop updating after this many tokens.")] = 10000,
    window_length: Annotated[int, Option("--window_length", help="Update the oldest positions; 0 for all.")] = 0,
    horizon_length: Annotated[int, Option("--horizon_length", help="Positions that a head looks ahead.")] = 1,
    decay: Annotated[bool, Option("--decay", help="Ramp the gradient over the window.")] = False,
    gamma: Annotated[float, Option(help="The norm exponent.")] = 1.5,
    gm_scale: Annotated[float, Option("--gm_scale", help="The steered share of the geometric mean.")] = 0.9,
    kl_scale: Annotated[float, Option("--kl_scale", help="The weight of the KL term.")] = 0.01,
    seed: Annotated[int, Option(help="Decides every draw.")] = 0,
    no_cuda: Annotated[bool, Option("--no_cuda", help="Run on the CPU.")] = False,
    colorama: Annotated[bool, Option("--colorama", help="Colour the bag's words.")] = False,
    verbosity: Annotated[
        Literal["quiet", "regular", "verbose", "very_verbose"],
        Option(help="From verbose on, print the losses to stderr."),
    ] = "regular",
    as_json: Annotated[
        bool, Option("--json", help="Print a JSON line for each steered sample, with its losses.")
    ] = False,
) -> None:
    """Run a command line written for the PPLM authors' run_pplm.py."""
    flags = {
        name: value for name, value in locals().items() if name not in ("no_cuda", "colorama", "verbosity", "as_json")
    }
    runtime.start(cpu_only=no_cuda)
    from jaxctrl.generation.api import stream
    from jaxctrl.generation.authors_script import translate

    jobs, failed = translate(**flags), 0
    with terminal.progress() as report:
        if not as_json:
            terminal.show(
                f"= Prefix of sentence =\n{_start_token(jobs.steered)}{jobs.steered.prompts[0]}\n\n{'=' * 80}"
            )
            unsteered = next(stream(jobs.unsteered, lambda now: report("Unperturbed", *now)))
            _show("Unperturbed generated text", unsteered, jobs.unsteered, colorama)
        for steered in stream(jobs.steered, lambda now: report("Perturbed", *now)):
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
    return [[], *losses[1:]] if losses and len(job.prompt_ids[0]) == 1 else losses


def _start_token(job: "Job") -> str:
    return job.pretrained.decode(job.prompt_ids[0][:1])


def _show(title: str, sample: "Sample", job: "Job", colour: bool) -> None:
    if not sample.failed:
        words = [word for topic in job.topics for word in topic.words if colour]
        terminal.show(f"= {title} =")
        prompt = _start_token(job) + sample.prompt
        terminal.show(terminal.highlighted(prompt, f"{sample.continuation}\n", words, "red"), force_colour=colour)
