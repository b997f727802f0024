"""Gemma 3's text models: Gemma 2 with Qwen3's norms in place of its caps, and two kinds of rotary positions."""

import dataclasses

from jaxctrl.core.lm.contract import Fields
from jaxctrl.core.lm.families.gemma2 import Gemma2, GemmaConfig
from jaxctrl.core.lm.families.qwen3 import Qwen3
from jaxctrl.core.lm.rotary import rope_fields


@dataclasses.dataclass(frozen=True)
class Gemma3Config(GemmaConfig):
    """The config of Gemma 3, whose local and global layers turn at different rates."""

    model_types = ("gemma3_text",)

    vocab_size: int = 262_208
    max_position_embeddings: int = 131_072
    sliding_window_pattern: int = 6

    def _layer(self, fields: Fields, layer: int) -> tuple[int, Fields]:
        slides = self._slides(fields, layer)
        own = (fields.get("rope_parameters") or {}).get("sliding_attention" if slides else "full_attention")
        if slides:
            return self.sliding_window, rope_fields(
                {"rope_theta": fields.get("rope_local_base_freq"), "rope_parameters": own}
            )
        return 0, rope_fields({**fields, "rope_parameters": own}, rope_theta=1e6)


class Gemma3(Gemma2, Qwen3):
    """Gemma 3, for text."""

    config_type = Gemma3Config
