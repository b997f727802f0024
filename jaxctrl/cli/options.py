"""The options that `generate` and `tune` share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxctrl.errors import require
from jaxctrl.generation.prompts import read_prompts
from jaxctrl.generation.settings import HEAD_DEFAULTS, Settings

PPLM, SAMPLING, RANKING, MACHINE = "PPLM", "Sampling", "Ranking", "Machine"


def setting(name: str, description: str, panel: str | None = None, *flags: str) -> Any:
    """An option that stays None unless it is given, so that a preset or a control can fill it in."""
    default = getattr(Settings, name)
    with_head = "" if HEAD_DEFAULTS.get(name, default) == default else f"; {HEAD_DEFAULTS[name]} with a head"
    shown = default is not None and f"{default}{with_head}"
    return Option(*flags, help=description, show_default=shown, rich_help_panel=panel)


def given(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None and name not in left_out}


def prompt_records(prompt: str | None, prompts: Path | None) -> list[dict[str, Any]] | None:
    require(prompt is None or not prompts, "Give either a prompt or --prompts, not both.")
    return read_prompts(prompts) if prompts else None if prompt is None else [{"prompt": prompt}]


Prompt = Annotated[str | None, Argument(metavar="PROMPT", help="The text to continue.")]
Prompts = Annotated[Path | None, Option(metavar="FILE", help="Prompts, one a line or as JSON Lines.")]
Model = Annotated[
    str | None, Option(help="A GPT-2 or a Llama: a hub name or a folder.", show_default="a head's own, or gpt2")
]
Topics = Annotated[
    list[str] | None,
    Option("--topic", metavar="NAME|FILE[@WEIGHT]", help="A bag of words, such as space. Repeat for several."),
]
Words = Annotated[list[str] | None, Option(metavar="'A, B C'[@WEIGHT]", help="A bag of words or phrases, typed here.")]
Heads = Annotated[
    list[str] | None,
    Option("--head", metavar="NAME|FILE:CLASS[@WEIGHT]", help="A classifier's class, such as sentiment:positive."),
]
Avoid = Annotated[
    list[str] | None, Option(metavar="TARGET", help="Steer away from a topic, a head's class, or words with commas.")
]
Method = Annotated[str | None, setting("method", "pplm, vector, weighted, or plain for no steering.")]
Fast = Annotated[bool | None, setting("fast", "Approximate PPLM, several times faster.", None, "--fast")]
Chat = Annotated[bool | None, setting("chat", "Put each prompt in the model's chat template.", None, "--chat")]
Length = Annotated[int | None, setting("length", "New tokens in a sample.")]
Seed = Annotated[int | None, setting("seed", "Decides every draw.")]
Dtype = Annotated[str, Option(help="Of the weights: float32 or bfloat16.", rich_help_panel=MACHINE)]
BatchSize = Annotated[
    int | None, Option(help="The most samples at once.", show_default="by memory", rich_help_panel=MACHINE)
]
