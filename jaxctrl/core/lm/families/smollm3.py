"""SmolLM3: a Llama in which some layers have no positions."""

import dataclasses
import math

from jaxctrl.core.lm.contract import Fields
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.rotary import rope_fields

_STANDING_STILL = {"rope_type": "linear", "factor": math.inf}


@dataclasses.dataclass(frozen=True)
class SmolLM3Config(LlamaConfig):
    """The config of SmolLM3."""

    model_types = ("smollm3",)

    max_position_embeddings: int = 32768
    tie_word_embeddings: bool = True
    no_rope_layer_interval: int = 4

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        listed = fields.get("no_rope_layers")  # Despite its name, 1 is a layer that turns.
        turns = listed[layer] if listed else (layer + 1) % self.no_rope_layer_interval
        return 0, rope_fields(fields, rope_theta=2e6) | ({} if turns else _STANDING_STILL)


class SmolLM3(Llama):
    """SmolLM3: a Llama in which some layers know nothing of positions."""

    config_type = SmolLM3Config
