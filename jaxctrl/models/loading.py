"""Loads a model with its tokenizer, from a name or a folder."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Union

import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxctrl.core import platform
from jaxctrl.core.lm.contract import Config, LanguageModel, Weights
from jaxctrl.core.lm.families import FAMILIES
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.transformers_gpt2 import TransformersGPT2, flax_gpt2_module, is_flax_gpt2
from jaxctrl.errors import require
from jaxctrl.models import folder as model_folder
from jaxctrl.models.adapters import adapted
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices, warm_start
from jaxctrl.runtime.memory import require_memory
from jaxctrl.runtime.process import release_freed_memory
from jaxctrl.runtime.warm_start.models import ReadTokenizer
from jaxctrl.settings import Values, check

if TYPE_CHECKING:
    from transformers import FlaxGPT2LMHeadModel

ModelLike = Union[str, Path, Pretrained, "FlaxGPT2LMHeadModel"]

_GPT2_VOCAB_SIZE = 50_257


class _Loading(NamedTuple):
    backend: str
    dtype: str
    backward: bool
    shards: int


def as_pretrained(model: ModelLike, backend: str = "jaxctrl", dtype: str = "float32", shards: int = 1) -> Pretrained:
    """Loads a model that only our own code sees, whose tokenizer may therefore be a stand-in."""
    if isinstance(model, Pretrained):
        return model
    loading = _Loading(backend, dtype, backward=True, shards=shards)
    if is_flax_gpt2(model):
        return _from_flax(model, loading)
    require(
        isinstance(model, str | Path),
        f"model must be a name, a folder, a FlaxGPT2LMHeadModel or what load_model returns, not a "
        f"{type(model).__name__}. For a LanguageModel of your own, give Pretrained(model, tokenizer).",
    )
    return _loaded(str(model), loading, functools.partial(warm_start.tokenizer_of, read=model_folder.read_tokenizer))


def load_model(
    name: str | Path = "gpt2",
    *,
    backend: str = "jaxctrl",
    dtype: str = "float32",
    backward: bool = True,
    shards: int = 1,
    adapter: str | Path | None = None,
) -> Pretrained:
    """Loads a model of any family that docs/models.md lists, with its tokenizer.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        backend: `jaxctrl` for the tuned models, or `transformers` for that library's Flax GPT-2.
        dtype: `float32`, or `bfloat16` for the matrices of a tuned model.
        backward: On a CPU, PPLM and `finetune` keep transposed copies of the matrices, for faster gradients. False
            forbids that, and halves their memory.
        shards: Splits each matrix over this many devices. Each such group holds one copy of the weights.
        adapter: A low-rank adapter from `finetune` or from PEFT, by its folder or its name on the hub.
    """
    loaded = _loaded(str(name), _Loading(backend, dtype, backward, shards), model_folder.read_tokenizer)
    return loaded if adapter is None else adapted(loaded, adapter)


def _loaded(name: str, loading: _Loading, read_tokenizer: ReadTokenizer) -> Pretrained:
    _check(loading)
    folder = model_folder.locate(name, functools.partial(_config_of, name, loading.backend))
    config = _config_of(name, loading.backend, model_folder.read_config(folder))
    weights = model_folder.read_weights(folder)
    needed = model_folder.parameter_count(weights) * jnp.dtype(loading.dtype).itemsize
    remedy = "Choose a smaller model, the dtype bfloat16, or more shards."
    require_memory(needed if platform.on_cpu() else needed / loading.shards, f"Loading {name}", remedy)

    # Importing transformers for the tokenizer takes about as long as reading the weights.
    with ThreadPoolExecutor(1) as pool:
        tokenizer = pool.submit(read_tokenizer, folder)
        build = functools.partial(_built, weights, config, loading)
        if loading.backend == "transformers":
            tokenizer.result()
            model = build()
        else:
            model = warm_start.model_of(folder, loading.dtype, build)
    release_freed_memory()
    generation = model_folder.read_generation_config(folder)
    return Pretrained(
        model, tokenizer.result(), name, loading.backend, loading.dtype, generation, backward=loading.backward
    )


def _from_flax(flax_model: "FlaxGPT2LMHeadModel", loading: _Loading) -> Pretrained:
    """Takes the weights as they are in memory, and the tokenizer from where the model came from."""
    _check(loading)
    config = flax_model.config
    source = config.name_or_path or ("gpt2" if config.vocab_size == _GPT2_VOCAB_SIZE else None)
    require(source, "This model names no tokenizer. Give jaxctrl.Pretrained(model, tokenizer) as the model.")
    tokenizer = model_folder.read_tokenizer(model_folder.locate(str(source), formats=()))
    model = _built(flax_model.params, GPT2.config_type.of(config), loading)
    name = config.name_or_path or "in-memory"
    return Pretrained(model, tokenizer, name, loading.backend, loading.dtype, {"eos_token_id": config.eos_token_id})


def _check(loading: _Loading) -> None:
    backend, dtype, _, shards = loading
    require(backend in ("jaxctrl", "transformers"), f"Unknown backend {backend!r}. Use jaxctrl or transformers.")
    require(dtype in ("float32", "bfloat16"), f"Unknown dtype {dtype!r}. Use float32 or bfloat16.")
    check("shards", shards, int, ge=1)
    devices.mesh(shards)
    if backend == "transformers":
        require(shards == 1, "The transformers backend cannot split its weights. Use the default backend.")
        require(dtype == "float32", "The transformers backend runs in float32. Use the default for bfloat16.")
        flax_gpt2_module()


def _config_of(name: str, backend: str, fields: Values) -> Config:
    families = {kind: family for kind, family in FAMILIES.items() if backend == "jaxctrl" or family is GPT2}
    kind = str(fields.get("model_type", "gpt2"))
    require(kind in families, f"{name} is a {kind!r} model. The {backend} backend runs: {', '.join(families)}.")
    return families[kind].config_type.of(fields)


def _built(weights: Weights, config: Config, loading: _Loading) -> LanguageModel:
    if loading.backend == "transformers":
        return devices.replicate(TransformersGPT2.from_params(weights, config))
    mesh = devices.mesh(loading.shards)
    sharding = NamedSharding(mesh, PartitionSpec("weights")) if mesh.size > 1 else None
    return FAMILIES[config.model_type].from_params(weights, config, dtype=loading.dtype, sharding=sharding)
