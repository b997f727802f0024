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
from jaxctrl.keywords import Options
from jaxctrl.requests.methods.vector import VectorKind
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import PromptsLike


def generate(prompts: PromptsLike, **options: Unpack[Options]) -> list[Sample]:
    """Continues each prompt, steered by topics, the classes of heads, guides, a description or attributes of your own.

    Args:
        prompts: One or a list. Each is a string, a list of messages with a `role` and a `content`, or a dictionary
            with either as its `prompt` or `messages`. A dictionary may carry options of its own, such as `length`.
        **options: The flags of `jaxctrl generate`, with underscores; docs/settings.md lists them. `model` may be
            what `load_model` returns or a `FlaxGPT2LMHeadModel`, `method` a `Method`, and a head
            `(load_head(...), CLASS)`.

    Returns:
        The samples in order of prompt: all of them, or with `keep` the best first, and any that failed.

    Raises:
        JaxctrlError: On bad input.
    """
    return list(Run(Planner(options), prompts).samples())


def stream(prompts: PromptsLike, **options: Unpack[Options]) -> Iterator[Piece]:
    """Yields text as it is written. The samples of a batch take turns.

    With `keep`, the best are only known at the end, so each comes as one piece.

    Args:
        prompts: As for `generate`.
        **options: As for `generate`.
    """
    return Run(Planner(options), prompts).pieces(streams=True)


def generate_to_file(prompts: PromptsLike, out: str | Path, **options: Unpack[Options]) -> Tally:
    """Writes samples as JSON Lines while they are made. After a kill, the same call finishes the file.

    Args:
        prompts: As for `generate`.
        out: The file. One that was begun with other prompts, settings or weights is refused.
        **options: As for `generate`.
    """
    return sample_file.write(Run(Planner(options), prompts), Path(out))


def steering_vector(**options: Unpack[Options]) -> Vector:
    """Returns the `Vector` that `generate(..., method="vector")` uses.

    Its `direction` has the scale in it, and is zero in the layers that are left alone.

    Args:
        **options: The model, the targets and the strength, as for `generate`.
    """
    planner = Planner({**options, "method": VectorKind.name})
    spec = planner.spec()
    return Vector(jnp.asarray(planner.objective(spec).direction), spec.abs_strength)
