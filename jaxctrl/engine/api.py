"""Steered text from prompts: as a list, as it is written, or into a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import jax.numpy as jnp

from jaxctrl.core.methods.vector import Vector
from jaxctrl.engine import sample_file
from jaxctrl.engine.runs import Run
from jaxctrl.engine.sample_file import Tally
from jaxctrl.engine.samples import Piece, Sample
from jaxctrl.requests.methods.vector import VectorKind
from jaxctrl.requests.options import Options
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import PromptsLike


def generate(prompts: PromptsLike, **options: Unpack[Options]) -> list[Sample]:
    """Continues each prompt, steered by topics, the classes of heads, guides, a description or attributes of your own.

    Args:
        prompts: One or a list. Each is a string, a list of messages with a `role` and a `content`, or a dictionary
            with either as its `prompt` or `messages`. A dictionary may carry options of its own, such as `length`.
        **options: The flags of `jaxctrl generate`, with underscores; docs/settings.md lists them. `model` may be
            what `load_model` returns, `method` a `Method`, and a head `(load_head(...), CLASS)`.

    Returns:
        The samples in order of prompt: all of them, or with `keep` the best first, and any that failed.

    Raises:
        JaxctrlError: On bad input.
    """
    return list(Run(Planner(options), prompts).samples())


def stream(prompts: PromptsLike, **options: Unpack[Options]) -> Iterator[Piece]:
    """Like `generate`, but yields text as it is written. The samples of a batch take turns.

    With `keep`, the best are only known at the end, so each comes as one piece.
    """
    return Run(Planner(options), prompts).pieces(streams=True)


def generate_to_file(prompts: PromptsLike, out: str | Path, **options: Unpack[Options]) -> Tally:
    """Like `generate`, but writes JSON Lines as it goes. After a kill, the same call finishes the file."""
    return sample_file.write(Run(Planner(options), prompts), Path(out))


def steering_vector(**options: Unpack[Options]) -> Vector:
    """The `Vector` that `generate(..., method="vector")` uses with the same model, targets and strength.

    Its `direction` has the scale in it, and is zero in the layers that are left alone.
    """
    config = Planner({**options, "method": VectorKind.name}).config({})
    return Vector(jnp.asarray(config.objective.direction), abs(config.settings.steering["strength"]))
