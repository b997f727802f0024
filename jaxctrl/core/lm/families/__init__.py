"""One file for each architecture."""

from typing import Any

from jaxctrl.core.lm.families.ctrl import CTRL
from jaxctrl.core.lm.families.gemma2 import Gemma2
from jaxctrl.core.lm.families.gemma3 import Gemma3
from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.gpt_neo import GPTNeo
from jaxctrl.core.lm.families.gpt_neox import GPTNeoX
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.phi2 import Phi2
from jaxctrl.core.lm.families.phi3 import Phi3
from jaxctrl.core.lm.families.qwen3 import Qwen3
from jaxctrl.core.lm.families.smollm3 import SmolLM3

FAMILIES: dict[str, Any] = {
    "ctrl": CTRL,
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "gpt_neo": GPTNeo,
    "gpt_neox": GPTNeoX,
    "llama": Llama,
    "mistral": Llama,
    "openai-gpt": GPT2,
    "phi": Phi2,
    "phi3": Phi3,
    "qwen2": Llama,
    "qwen3": Qwen3,
    "smollm3": SmolLM3,
}
"""By a config's `model_type`. Each has `from_params`, and a `config_type` whose `of` reads and checks a config."""
