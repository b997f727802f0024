"""Low-rank adapters (Hu et al. 2021), on the maps in each layer of a tuned model."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key

from jaxctrl.core.lm.contract import LanguageModel, Model
from jaxctrl.core.lm.linear import Linear, LowRank
from jaxctrl.errors import require

Adapter = dict[str, LowRank]
"""By the name of a block's map: `attention_in`, `attention_out`, `mlp_in` or `mlp_out`."""


def block_maps(model: LanguageModel) -> dict[str, Linear]:
    """Returns the linear maps of a model's layers, by name."""
    blocks: Any = getattr(model, "blocks", None)
    require(blocks is not None, f"A {type(model).__name__} takes no adapter. Use the default backend.")
    return {name: part for name, part in blocks._asdict().items() if isinstance(part, Linear)}


def shape_of(linear: Linear) -> tuple[int, int]:
    """Returns a map's numbers of outputs and inputs."""
    return jax.tree.leaves(linear.weight)[0].shape[-2:]


def new_adapter(model: LanguageModel, key: Key[Array, ""], rank: int = 8) -> Adapter:
    """Draws from a `key` small matrices of this `rank` for a `model`. They change nothing until trained."""

    def fresh(key: Array, outputs: int, inputs: int) -> LowRank:
        down = jax.random.uniform(key, (model.depth, rank, inputs), minval=-1) * inputs**-0.5
        return LowRank(down, jnp.zeros((model.depth, outputs, rank), jnp.float32))

    maps = block_maps(model)
    return {name: fresh(own, *shape_of(maps[name])) for name, own in zip(maps, jax.random.split(key, 4), strict=True)}


def with_adapter(model: Model, adapter: Adapter) -> Model:
    """Returns the `model` with an `adapter` in place of any other. `jax.grad` reaches the adapter."""
    changed = {name: linear.replace(change=adapter.get(name)) for name, linear in block_maps(model).items()}
    return model.replace(blocks=model.blocks._replace(**changed))  # type: ignore[attr-defined]
