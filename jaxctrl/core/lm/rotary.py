"""Rotary positions (Su et al. 2021), as the configs of transformers 4 and 5 describe them."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import Fields
from jaxctrl.errors import JaxctrlError, require


class Rotary(NamedTuple):
    """The angle that each pair of features turns by from one position to the next, and a factor on those features."""

    frequencies: tuple[float, ...] = ()
    factor: float = 1.0

    @classmethod
    def of(cls, rope: Fields, head_width: int) -> Self:
        """Finds the frequencies that a config's rotary settings ask for."""
        kind = rope.get("rope_type", rope.get("type", "default"))
        width = int(head_width * rope["partial_rotary_factor"])
        known = ("default", "linear", "llama3", "longrope")
        require(kind in known, f"The rotary scaling {kind!r} is not supported. Known: {', '.join(known)}.")
        frequencies = rope["rope_theta"] ** -(np.arange(0, width, 2) / width)
        factor = 1.0
        try:
            if kind == "linear":
                frequencies /= rope["factor"]
            elif kind == "llama3":
                turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
                kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
                frequencies *= kept + (1 - kept) / rope["factor"]
            elif kind == "longrope":
                frequencies /= rope["short_factor"]
                original = rope["original_max_position_embeddings"]
                stretch = max(rope["max_position_embeddings"] / original, 1)
                factor = rope.get("attention_factor") or math.sqrt(1 + math.log(stretch) / math.log(original))
        except KeyError as error:
            raise JaxctrlError(f"The config's rotary scaling lacks {error}. Save or fetch the model again.") from None
        return cls(tuple(frequencies.tolist()), factor)


def rope_fields(fields: Fields, **defaults: float) -> dict[str, Any]:
    """transformers 4 has these at the top of a config and in `rope_scaling`, and 5 in `rope_parameters`."""
    names = ("rope_theta", "partial_rotary_factor", "max_position_embeddings", "original_max_position_embeddings")
    top = {name: fields[name] for name in names if fields.get(name) is not None}
    nested = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    return {"rope_theta": 10_000.0, "partial_rotary_factor": 1.0} | defaults | top | nested


def rotated(
    heads: Float[Array, "rows heads positions head_width"],
    positions: Int[Array, "rows positions"],
    frequencies: Float[Array, "pairs"],
    factor: float = 1.0,
) -> Float[Array, "rows heads positions head_width"]:
    """Features past the pairs stay as they are."""
    angles = positions[:, None, :, None].astype(jnp.float32) * frequencies[None, None, None]
    cos = factor * jnp.cos(angles)
    sin = factor * jnp.sin(angles)
    first, second, rest = jnp.split(heads, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
