"""Reading configs and named tensors, with a clear message where the two disagree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxctrl.core.lm.contract import Config, Fields
from jaxctrl.core.lm.transformer import ACTIVATIONS
from jaxctrl.errors import require


def config_fields(config: Config) -> Fields:
    """Takes a transformers config, or the dictionary in a `config.json`."""
    return config if isinstance(config, Mapping) else config.to_dict()


def known_fields(config_type: type, fields: Fields) -> dict[str, Any]:
    """Returns the values that a config dataclass has fields for. One that defaults to a number must be one."""
    known = {}
    for field in dataclasses.fields(config_type):
        if (value := fields.get(field.name)) is not None:
            kind: type = int if field.default is None else type(field.default)
            valid = isinstance(value, int | kind) and value > 0 if kind in (int, float) else isinstance(value, kind)
            require(valid, f"The config's {field.name} cannot be {value!r}. Save or fetch the model again.")
            known[field.name] = value
    return known


def check_activation(name: str) -> None:
    """Refuses an activation that we do not have."""
    require(name in ACTIVATIONS, f"The activation {name!r} is not supported. Known: {', '.join(ACTIVATIONS)}.")


class CheckedWeights:
    """Reads one tensor at a time. Names may or may not have `prefix`."""

    def __init__(self, tensors: Mapping[str, np.ndarray], prefix: str) -> None:
        self._tensors = tensors
        self.names = {name.removeprefix(prefix): name for name in tensors}

    def read(self, name: str, shape: tuple[int, ...], transposed: bool = False) -> np.ndarray:
        remedy = "The weights and the config must come from the same model."
        require(name in self.names, f"The weights lack {name}. {remedy}")
        tensor = np.asarray(self._tensors[self.names[name]])
        tensor = tensor.T if transposed else tensor
        require(tensor.shape == shape, f"{name} has shape {tensor.shape}, but the config gives {shape}. {remedy}")
        require(tensor.dtype.kind not in "iub", f"{name} is quantised. Use weights in float32, float16 or bfloat16.")
        return tensor
