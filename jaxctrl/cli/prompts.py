"""The two ways to give prompts to a command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxctrl
from jaxctrl.errors import require

PromptText = Annotated[str | None, Argument(metavar="PROMPT", help="The text to continue.")]
PromptFile = Annotated[
    Path | None, Option(metavar="FILE", help="Prompts: one a line, JSON Lines or a table; - for stdin.")
]


def prompt_records(prompt: str | None, prompts: Path | None) -> list[dict[str, Any]] | None:
    require(prompt is None or not prompts, "Give either a prompt or --prompts, not both.")
    return jaxctrl.read_prompts(prompts) if prompts else None if prompt is None else [{"prompt": prompt}]
