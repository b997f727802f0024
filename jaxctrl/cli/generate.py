"""`jaxctrl generate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from jaxctrl.cli import options, runtime, terminal
from jaxctrl.cli.options import MACHINE, PPLM, RANKING, SAMPLING, setting
from jaxctrl.errors import require
from jaxctrl.generation.sample_log import line_of
from jaxctrl.generation.settings import PRESETS

if TYPE_CHECKING:
    from jaxctrl.generation.job import Job
    from jaxctrl.generation.samples import Sample


def command(
    prompt: options.Prompt = None,
    prompts: options.Prompts = None,
    model: options.Model = None,
    topics: options.Topics = None,
    words: options.Words = None,
    heads: options.Heads = None,
    avoid: options.Avoid = None,
    method: options.Method = None,
    strength: Annotated[float | None, setting("strength", "Multiplies the steering of any method.")] = None,
    fast: options.Fast = None,
    chat: options.Chat = None,
    control: Annotated[Path | None, typer.Option(metavar="FILE", help="Targets and settings from tune.")] = None,
    preset: Annotated[str | None, typer.Option(help=f"A published set-up: {', '.join(PRESETS)}.")] = None,
    samples: Annotated[int | None, setting("samples", "Samples for each prompt.")] = None,
    length: options.Length = None,
    seed: options.Seed = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each sample.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JSON Lines here. The same command resumes.")
    ] = None,
    keep: Annotated[int | None, setting("keep", "Keep each prompt's best samples by score.", RANKING)] = None,
    min_dist: Annotated[float | None, setting("min_dist", "Samples with a lower mean Dist rank last.", RANKING)] = None,
    step_size: Annotated[float | None, setting("step_size", "The length of an update.", PPLM)] = None,
    iterations: Annotated[int | None, setting("iterations", "Updates for each token.", PPLM)] = None,
    norm_exponent: Annotated[
        float | None, setting("norm_exponent", "Divide gradients by their norm to this power.", PPLM)
    ] = None,
    kl_scale: Annotated[float | None, setting("kl_scale", "The weight of the KL term.", PPLM)] = None,
    fusion: Annotated[float | None, setting("fusion", "The steered share of the geometric mean.", PPLM)] = None,
    window: Annotated[int | None, setting("window", "Positions to update; 0 for all.", PPLM)] = None,
    window_side: Annotated[str | None, setting("window_side", "newest or oldest.", PPLM)] = None,
    decay: Annotated[bool | None, setting("decay", "Ramp the gradient over the window.", PPLM)] = None,
    horizon: Annotated[int | None, setting("horizon", "Positions that a head looks ahead.", PPLM)] = None,
    steered_tokens: Annotated[
        int | None, setting("steered_tokens", "Stop updating after this many tokens.", PPLM)
    ] = None,
    top_layers: Annotated[int | None, setting("top_layers", "Update only this many layers; 0 for all.", PPLM)] = None,
    shortlist: Annotated[
        int | None, setting("shortlist", "Steer bags among this many tokens; 0 for all.", PPLM)
    ] = None,
    phrases: Annotated[bool | None, setting("phrases", "Use a bag's entries of several tokens.", PPLM)] = None,
    count_repeated_words: Annotated[
        bool | None,
        setting(
            "count_repeated_words",
            "A word listed twice counts twice.",
            PPLM,
            "--count-repeated-words/--count-words-once",
        ),
    ] = None,
    candidates: Annotated[
        int | None, setting("candidates", "Tokens that a head weighs, with --method weighted.", SAMPLING)
    ] = None,
    greedy: Annotated[bool | None, setting("greedy", "Take the likeliest token.", SAMPLING, "--greedy")] = None,
    temperature: Annotated[float | None, setting("temperature", "Divides the log-probabilities.", SAMPLING)] = None,
    top_k: Annotated[int | None, setting("top_k", "Draw from this many tokens; 0 for all.", SAMPLING)] = None,
    top_p: Annotated[float | None, setting("top_p", "Then from those holding this much probability.", SAMPLING)] = None,
    repetition_penalty: Annotated[
        float | None,
        setting("repetition_penalty", "Multiplies the log-probability of used tokens.", SAMPLING),
    ] = None,
    stop_at_end: Annotated[bool | None, setting("stop_at_end", "Stop at the end-of-text token.", SAMPLING)] = None,
    length_includes_prompt: Annotated[
        bool | None,
        setting(
            "length_includes_prompt",
            "Count the start token and prompt in --length.",
            SAMPLING,
            "--length-includes-prompt",
        ),
    ] = None,
    backend: Annotated[
        str, typer.Option(help="jaxctrl, or transformers for its Flax modules.", rich_help_panel=MACHINE)
    ] = "jaxctrl",
    dtype: options.Dtype = "float32",
    batch_size: options.BatchSize = None,
) -> None:
    """Continue prompts, steered towards topics or the classes of heads."""
    given = options.given(locals(), "prompt", "prompts", "as_json", "out")
    records = options.prompt_records(prompt, prompts)
    require(records, 'Give a prompt, as in: jaxctrl generate "The lake" --topic space')
    runtime.start()
    from jaxctrl.generation import api as generation
    from jaxctrl.generation.request import prepare

    job, failed = prepare(records or [], **given), 0
    with terminal.progress() as report:
        if out is not None:
            failed = generation.write(job, out, lambda now: report("Samples", *now)).failed
        else:
            for sample in generation.stream(job, lambda now: report("Samples", *now)):
                failed += sample.failed
                if as_json:
                    sys.stdout.write(line_of(sample.record()))
                    sys.stdout.flush()
                elif not sample.failed:
                    terminal.show(_formatted(sample, job))
    refuse_failures(failed)


def refuse_failures(failed: int) -> None:
    require(
        not failed,
        f"{failed} of the samples failed on a number that is not finite, and have no text. "
        "Lower the step size or the weights, and check the head and the model for NaN.",
    )


def _formatted(sample: "Sample", job: "Job") -> Text:
    words = [word for topic in job.topics for word in topic.words if not topic.avoided]
    text = terminal.highlighted(sample.prompt + "\n" * job.settings.chat, sample.continuation or "", words)
    if len(job.prompts) == job.settings.samples == 1:
        return text
    score = "" if sample.score is None else f", score {sample.score:.2f}"
    return Text.assemble((f"Prompt {sample.prompt_index}, sample {sample.sample_index}{score}\n", "cyan"), text, "\n")
