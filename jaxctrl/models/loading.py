"""From a name or a folder to a model with its tokenizer."""

from pathlib import Path
from typing import Any

from jaxctrl.core.lm.families import FAMILIES
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.transformers_gpt2 import TransformersGPT2, flax_gpt2_module
from jaxctrl.errors import require
from jaxctrl.models import folder as model_folder
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.memory import require_memory

ModelLike = str | Path | Pretrained


def as_pretrained(model: ModelLike, **options: str) -> Pretrained:
    return model if isinstance(model, Pretrained) else load_model(model, **options)


def load_model(name: str | Path = "gpt2", *, backend: str = "jaxctrl", dtype: str = "float32") -> Pretrained:
    """Loads a GPT-2, a Llama, a Mistral or a Qwen2, or a fine-tune of one.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        backend: `jaxctrl` for the tuned models, or `transformers` for that library's Flax GPT-2.
        dtype: `float32`, or `bfloat16` for the matrices of a tuned model.
    """
    require(backend in ("jaxctrl", "transformers"), f"Unknown backend {backend!r}. Use jaxctrl or transformers.")
    require(dtype in ("float32", "bfloat16"), f"Unknown dtype {dtype!r}. Use float32 or bfloat16.")
    if backend == "transformers":
        require(dtype == "float32", "The transformers backend runs in float32. Use the default for bfloat16.")
        flax_gpt2_module()

    families = {kind: family for kind, family in FAMILIES.items() if backend == "jaxctrl" or family is GPT2}

    def checked(fields: dict[str, Any]) -> Any:
        kind = str(fields.get("model_type", "gpt2"))
        require(kind in families, f"{name} is a {kind!r} model. The {backend} backend runs: {', '.join(families)}.")
        return families[kind].config_type.of(fields)

    folder = model_folder.locate(str(name), checked)
    config = checked(model_folder.read_config(folder))
    tokenizer = model_folder.read_tokenizer(folder, is_gpt2=config.model_type == "gpt2")
    require_memory(model_folder.weight_bytes(folder) / 2, f"Loading {name}", "Choose a smaller model.")
    weights = model_folder.read_weights(folder)
    if backend == "transformers":
        return Pretrained(TransformersGPT2.from_params(weights, config), tokenizer, str(name), backend, dtype)
    model = families[config.model_type].from_params(weights, config, dtype=dtype)
    return Pretrained(model, tokenizer, str(name), backend, dtype)
