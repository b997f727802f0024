"""Low-rank adapters in PEFT's layout: a pair of factors for each PyTorch module."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import safetensors.numpy

from jaxctrl.core.lm.adapters import Adapter, block_maps, shape_of
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.linear import Linear, LowRank
from jaxctrl.errors import require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.stored import parse_stored
from jaxctrl.io.text import read_text
from jaxctrl.models.folder import read_tensors

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_PREFIX = "base_model.model."
_NO_EFFECT_ONCE_TRAINED = {
    "auto_mapping", "bias", "eva_config", "exclude_modules", "fan_in_fan_out", "inference_mode", "layers_pattern",
    "layers_to_transform", "lora_dropout", "megatron_core", "peft_version", "qalora_group_size", "revision",
    "runtime_config", "target_modules", "task_type",
}  # fmt: skip
_STARTS_THAT_KEEP_THE_MODEL = (True, False, "gaussian", "eva", "orthogonal")


class PeftConfig(pydantic.BaseModel, extra="allow"):
    """The parts of PEFT's `adapter_config.json` that we read."""

    peft_type: str
    base_model_name_or_path: str | None = None
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    init_lora_weights: bool | str = True
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None

    def scale(self, module: str, rank: int) -> float:
        """Returns what multiplies a module's factors."""
        alphas = (
            alpha for key, alpha in (self.alpha_pattern or {}).items() if re.fullmatch(rf"(.*\.)?({key})", module)
        )
        return next(alphas, self.lora_alpha) / rank ** (0.5 if self.use_rslora else 1)


def read_config(folder: Path) -> PeftConfig:
    """Reads an adapter's config, and refuses what we cannot run."""
    path = folder / CONFIG
    require(path.is_file(), f"{folder} has no {CONFIG}. Give a folder that `jaxctrl finetune` or PEFT wrote.")
    config = parse_stored(PeftConfig, read_text(path), f"{path} is damaged. Save the adapter again.")
    others = {name for name, value in (config.model_extra or {}).items() if value} - _NO_EFFECT_ONCE_TRAINED
    others |= (
        {f"init_lora_weights={config.init_lora_weights}"}
        if config.init_lora_weights not in _STARTS_THAT_KEEP_THE_MODEL
        else set()
    )
    require(
        config.peft_type == "LORA" and not others,
        f"{folder} uses {', '.join(sorted(others)) if config.peft_type == 'LORA' else config.peft_type}, and only "
        "plain LoRA is supported. Merge it with PEFT's merge_and_unload, and give the result as the model.",
    )
    revision = (config.model_extra or {}).get("revision")
    require(
        revision in (None, "main"),
        f"{folder} was made for revision {revision} of its model, and only the main branch is fetched. "
        f"Download that revision, name its folder as base_model_name_or_path in {CONFIG}, and remove the revision.",
    )
    return config


def read_adapter(folder: Path, model: LanguageModel) -> Adapter:
    """Modules that we join into one map get a block of its rank each."""
    config = read_config(folder)
    paths = [folder / name for name in WEIGHTS if (folder / name).exists()]
    require(paths, f"{folder} has no {WEIGHTS[0]}. Save the adapter again.")
    unused = {
        name.removeprefix(_PREFIX): np.asarray(array, np.float32) for name, array in read_tensors(paths[:1]).items()
    }
    remedy = f"Use the model that it was made for, {config.base_model_name_or_path or 'which it does not name'}."

    def factors(linear: Linear, layer: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        outputs, inputs = shape_of(linear)
        for module, rows in _modules(linear, layer):
            # An adapter of the bare transformer lacks the first part of each name.
            for name in (module, module.partition(".")[2]):
                if all(f"{name}.lora_{side}.weight" in unused for side in "AB"):
                    down, up = (unused.pop(f"{name}.lora_{side}.weight") for side in "AB")
                    fits = down.shape[1:] == (inputs,) and up.shape == (len(rows), len(down))
                    require(fits, f"In {folder}, {name} has another shape than in this model. {remedy}")
                    placed = np.zeros((outputs, len(down)), np.float32)
                    placed[rows] = config.scale(name, len(down)) * up
                    yield down, placed

    adapter = {}
    for name, linear in block_maps(model).items():
        layers = [list(factors(linear, layer)) for layer in range(model.depth)]
        if any(layers):
            adapter[name] = _stacked(layers, *shape_of(linear))
    require(
        not unused,
        f"{folder} changes {min(unused, default='')}, which is not among this model's attention and MLP matrices. "
        f"{remedy} If that is this one, merge the adapter with PEFT's merge_and_unload.",
    )
    require(adapter, f"{paths[0]} is empty. Save the adapter again.")
    return adapter


def write_adapter(folder: Path, adapter: Adapter, model: LanguageModel, model_name: str) -> None:
    """Writes an adapter as PEFT does."""
    tensors: dict[str, np.ndarray] = {}
    for name, linear in block_maps(model).items():
        for layer, (down, up) in enumerate(zip(*map(np.asarray, adapter[name]), strict=True)):
            for module, rows in _modules(linear, layer):
                tensors |= {f"{_PREFIX}{module}.lora_A.weight": down, f"{_PREFIX}{module}.lora_B.weight": up[rows]}
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model_name,
        "r": len(down),
        "lora_alpha": len(down),
        "target_modules": sorted({".".join(name.split(".")[-4:-2]) for name in tensors}),
        "fan_in_fan_out": type(model) is GPT2,
    }
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    write_atomically(folder / WEIGHTS[0], safetensors.numpy.save(contiguous, {"format": "pt"}))
    write_atomically(folder / CONFIG, json.dumps(config, indent=1).encode())


def _modules(linear: Linear, layer: int) -> Iterator[tuple[str, np.ndarray]]:
    """Returns each module's name, and which of the map's outputs its own are."""
    source: Any = linear.source
    places = np.argsort(np.frombuffer(source.order, np.int32)) if source.order else np.arange(sum(source.outputs))
    names = (module.replace(".0.", f".{layer}.", 1) for module in source.modules)
    return zip(names, np.split(places, np.cumsum(source.outputs[:-1], dtype=int)), strict=True)


def _stacked(layers: list[list[tuple[np.ndarray, np.ndarray]]], outputs: int, inputs: int) -> LowRank:
    """Zeros fill each layer up to the largest rank."""
    rank = max(sum(len(down) for down, _ in pairs) for pairs in layers)
    stack: Any = [np.zeros((len(layers), *shape), np.float32) for shape in ((rank, inputs), (outputs, rank))]
    for down, up, pairs in zip(*stack, layers, strict=True):
        start = 0
        for own_down, own_up in pairs:
            span = slice(start, start := start + len(own_down))
            down[span] = own_down
            up[:, span] = own_up
    return LowRank(*stack)
