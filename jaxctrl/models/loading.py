"""From a name or a folder to a model with its tokenizer."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxctrl.core import platform
from jaxctrl.core.lm.families import FAMILIES
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.transformers_gpt2 import TransformersGPT2, flax_gpt2_module
from jaxctrl.errors import require
from jaxctrl.models import folder as model_folder
from jaxctrl.models.adapters import adapted
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.memory import require_memory
from jaxctrl.runtime.process import release_freed_memory
from jaxctrl.runtime.warm_start import models as prepared
from jaxctrl.settings import check

ModelLike = str | Path | Pretrained


def as_pretrained(model: ModelLike, **options: Any) -> Pretrained:
    """For a model that only our own code sees, whose tokenizer may be a stand-in."""
    if isinstance(model, Pretrained):
        return model
    return _loaded(model, prepared.tokenizer, **(load_model.__kwdefaults__ or {}) | options)


def load_model(
    name: str | Path = "gpt2",
    *,
    backend: str = "jaxctrl",
    dtype: str = "float32",
    backward: bool = True,
    shards: int = 1,
    adapter: str | Path | None = None,
) -> Pretrained:
    """Loads a model of any family that docs/steering.md lists, with its tokenizer.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        backend: `jaxctrl` for the tuned models, or `transformers` for that library's Flax GPT-2.
        dtype: `float32`, or `bfloat16` for the matrices of a tuned model.
        backward: On a CPU, PPLM and `finetune` keep transposed copies of the matrices, for faster gradients. False
            forbids that, and halves their memory.
        shards: Splits each matrix over this many devices. Each such group holds one copy of the weights.
        adapter: A low-rank adapter from `finetune` or from PEFT, by its folder or its name on the hub.
    """
    return _loaded(name, model_folder.read_tokenizer, backend, dtype, backward, shards, adapter)


def _loaded(
    name: str | Path,
    read_tokenizer: Callable[[Path], Any],
    backend: str,
    dtype: str,
    backward: bool,
    shards: int,
    adapter: str | Path | None,
) -> Pretrained:
    require(backend in ("jaxctrl", "transformers"), f"Unknown backend {backend!r}. Use jaxctrl or transformers.")
    require(dtype in ("float32", "bfloat16"), f"Unknown dtype {dtype!r}. Use float32 or bfloat16.")
    check("shards", shards, int, ge=1)
    mesh = devices.mesh(shards)
    sharding = NamedSharding(mesh, PartitionSpec("weights")) if mesh.size > 1 else None
    if backend == "transformers":
        require(shards == 1, "The transformers backend cannot split its weights. Use the default backend.")
        require(dtype == "float32", "The transformers backend runs in float32. Use the default for bfloat16.")
        flax_gpt2_module()

    families = {kind: family for kind, family in FAMILIES.items() if backend == "jaxctrl" or family is GPT2}

    def checked(fields: dict[str, Any]) -> Any:
        kind = str(fields.get("model_type", "gpt2"))
        require(kind in families, f"{name} is a {kind!r} model. The {backend} backend runs: {', '.join(families)}.")
        return families[kind].config_type.of(fields)

    folder = model_folder.locate(str(name), checked)
    config = checked(model_folder.read_config(folder))
    weights = model_folder.read_weights(folder)
    needed = model_folder.parameter_count(weights) * jnp.dtype(dtype).itemsize
    remedy = "Choose a smaller model, the dtype bfloat16, or more shards."
    require_memory(needed if platform.on_cpu() else needed / shards, f"Loading {name}", remedy)
    # Importing transformers for the tokenizer takes about as long as reading the weights.
    with ThreadPoolExecutor(1) as pool:
        tokenizer = pool.submit(read_tokenizer, folder)
        if backend == "transformers":
            tokenizer.result()
            model: Any = devices.replicate(TransformersGPT2.from_params(weights, config))
        else:
            read = functools.partial(families[config.model_type].from_params, dtype=dtype, sharding=sharding)
            model = prepared.weights(folder, dtype, lambda: read(weights, config))
    release_freed_memory()
    generation = model_folder.read_generation_config(folder)
    loaded = Pretrained(model, tokenizer.result(), str(name), backend, dtype, generation, backward=backward)
    return loaded if adapter is None else adapted(loaded, adapter)
