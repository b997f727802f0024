"""Phi-3: a Llama whose projections are stored fused, with perhaps a window and partial rotary positions."""

import dataclasses

from jaxctrl.core.lm.contract import Fields
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.llama_config import LlamaConfig
from jaxctrl.core.lm.rotary import rope_fields


@dataclasses.dataclass(frozen=True)
class Phi3Config(LlamaConfig):
    """The config of Phi-3."""

    model_types = ("phi3",)

    max_position_embeddings: int = 4096
    rms_norm_eps: float = 1e-5

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        return fields.get("sliding_window") or 0, rope_fields(fields, original_max_position_embeddings=4096)


class Phi3(Llama):
    """Phi-3: a Llama whose files have the projections joined."""

    config_type = Phi3Config

    @classmethod
    def _projections(cls, queries: int, keys: int, inner: int) -> tuple[dict[str, int], dict[str, int]]:
        return {"qkv_proj": queries + 2 * keys}, {"gate_up_proj": 2 * inner}
