"""`jaxctrl generate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from jaxctrl.cli import runtime, terminal
from jaxctrl.errors import require
from jaxctrl.files.prompts import read_prompts
from jaxctrl.files.sample_log import line_of
from jaxctrl.pipelines.settings import HEAD_DEFAULTS, PRESETS, Settings

if TYPE_CHECKING:
    from jaxctrl.pipelines.job import Job
    from jaxctrl.pipelines.samples import Sample

_PPLM, _SAMPLING, _RANKING, _MACHINE = "PPLM", "Sampling", "Ranking", "Machine"


def _setting(name: str, description: str, panel: str | None = None, *flags: str) -> Any:
    """An option that stays None unless it is given, so that a preset can fill it in."""
    default = getattr(Settings, name)
    shown = (
        f"{default}" if HEAD_DEFAULTS.get(name, default) == default else f"{default}; {HEAD_DEFAULTS[name]} with a head"
    )
    return typer.Option(*flags, help=description, show_default=default is not None and shown, rich_help_panel=panel)


def command(
    prompt: Annotated[str | None, typer.Argument(metavar="PROMPT", help="The text to continue.")] = None,
    prompts: Annotated[Path | None, typer.Option(metavar="FILE", help="Prompts, one a line or as JSON Lines.")] = None,
    model: Annotated[
        str | None, typer.Option(help="A GPT-2 on the Hugging Face hub, or a folder.", show_default="gpt2")
    ] = None,
    topics: Annotated[
        list[str] | None,
        typer.Option(
            "--topic", metavar="NAME|FILE[@WEIGHT]", help="A bag of words, such as space. Repeat for several."
        ),
    ] = None,
    heads: Annotated[
        list[str] | None,
        typer.Option("--head", metavar="NAME|FILE:CLASS[@WEIGHT]", help="A classifier's class. Repeat for several."),
    ] = None,
    method: Annotated[str | None, _setting("method", "pplm, or plain for no steering.")] = None,
    preset: Annotated[str | None, typer.Option(help=f"A published set-up: {', '.join(PRESETS)}.")] = None,
    samples: Annotated[int | None, _setting("samples", "Samples for each prompt.")] = None,
    length: Annotated[int | None, _setting("length", "New tokens in a sample.")] = None,
    seed: Annotated[int | None, _setting("seed", "Decides every draw.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each sample.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JSON Lines here. The same command resumes.")
    ] = None,
    keep: Annotated[int | None, _setting("keep", "Keep each prompt's best samples by score.", _RANKING)] = None,
    min_dist: Annotated[
        float | None, _setting("min_dist", "Samples with a lower mean Dist rank last.", _RANKING)
    ] = None,
    step_size: Annotated[float | None, _setting("step_size", "The strength of the steering.", _PPLM)] = None,
    iterations: Annotated[int | None, _setting("iterations", "Updates for each token.", _PPLM)] = None,
    norm_exponent: Annotated[
        float | None, _setting("norm_exponent", "Divide gradients by their norm to this power.", _PPLM)
    ] = None,
    kl_scale: Annotated[float | None, _setting("kl_scale", "The weight of the KL term.", _PPLM)] = None,
    fusion: Annotated[float | None, _setting("fusion", "The steered share of the geometric mean.", _PPLM)] = None,
    window: Annotated[int | None, _setting("window", "Positions to update; 0 for all.", _PPLM)] = None,
    window_side: Annotated[str | None, _setting("window_side", "newest or oldest.", _PPLM)] = None,
    decay: Annotated[bool | None, _setting("decay", "Ramp the gradient over the window.", _PPLM)] = None,
    horizon: Annotated[int | None, _setting("horizon", "Positions that a head looks ahead.", _PPLM)] = None,
    steered_tokens: Annotated[
        int | None, _setting("steered_tokens", "Stop updating after this many tokens.", _PPLM)
    ] = None,
    count_repeated_words: Annotated[
        bool | None,
        _setting(
            "count_repeated_words",
            "A word listed twice counts twice.",
            _PPLM,
            "--count-repeated-words/--count-words-once",
        ),
    ] = None,
    greedy: Annotated[bool | None, _setting("greedy", "Take the likeliest token.", _SAMPLING, "--greedy")] = None,
    temperature: Annotated[float | None, _setting("temperature", "Divides the log-probabilities.", _SAMPLING)] = None,
    top_k: Annotated[int | None, _setting("top_k", "Draw from this many tokens; 0 for all.", _SAMPLING)] = None,
    top_p: Annotated[
        float | None, _setting("top_p", "Then from those holding this much probability.", _SAMPLING)
    ] = None,
    repetition_penalty: Annotated[
        float | None,
        _setting("repetition_penalty", "Multiplies the log-probability of used tokens.", _SAMPLING),
    ] = None,
    stop_at_end: Annotated[bool | None, _setting("stop_at_end", "Stop at the end-of-text token.", _SAMPLING)] = None,
    length_includes_prompt: Annotated[
        bool | None,
        _setting(
            "length_includes_prompt",
            "Count the start token and prompt in --length.",
            _SAMPLING,
            "--length-includes-prompt",
        ),
    ] = None,
    backend: Annotated[
        str, typer.Option(help="jaxctrl, or transformers for its Flax modules.", rich_help_panel=_MACHINE)
    ] = "jaxctrl",
    dtype: Annotated[
        str, typer.Option(help="Of the weights: float32 or bfloat16.", rich_help_panel=_MACHINE)
    ] = "float32",
    batch_size: Annotated[
        int | None,
        typer.Option(help="The most samples at once.", show_default="by memory", rich_help_panel=_MACHINE),
    ] = None,
) -> None:
    """Continue prompts, steered towards topics or the classes of heads."""
    options = {name: value for name, value in locals().items() if value is not None}
    for name in ("prompt", "prompts", "as_json", "out"):
        options.pop(name, None)
    require(prompt is not None or prompts, 'Give a prompt, as in: jaxctrl generate "The lake" --topic space')
    require(prompt is None or not prompts, "Give either a prompt or --prompts, not both.")
    records = read_prompts(prompts) if prompts else [{"prompt": prompt}]
    runtime.start()
    from jaxctrl.pipelines import generation
    from jaxctrl.pipelines.job import prepare

    job, failed = prepare(records, **options), 0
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
    words = [word for topic in job.topics for word in topic.words]
    text = terminal.highlighted(sample.prompt, sample.continuation or "", words)
    if len(job.prompts) == job.settings.samples == 1:
        return text
    score = "" if sample.score is None else f", score {sample.score:.2f}"
    return Text.assemble((f"Prompt {sample.prompt_index}, sample {sample.sample_index}{score}\n", "cyan"), text, "\n")
