"""The two ways to give prompts to a command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxctrl
from jaxctrl.errors import require
from jaxctrl.settings import Values

PromptText = Annotated[str | None, Argument(metavar="PROMPT", help="The text to continue.")]
PromptFile = Annotated[
    Path | None, Option(metavar="FILE", help="Prompts: one a line, JSON Lines or a table; - for stdin.")
]


def prompt_records(prompt: str | None, prompts: Path | None) -> list[Values] | None:
    """Returns the records of the one prompt or of the file, or None if there is neither."""
    require(prompt is None or not prompts, "Give either a prompt or --prompts, not both.")
    if prompts:
        return jaxctrl.read_prompts(prompts)
    return None if prompt is None else [{"prompt": prompt}]
