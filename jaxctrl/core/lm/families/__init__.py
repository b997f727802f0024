"""One file for each architecture."""

from typing import Any

from jaxctrl.core.lm.families.gpt2 import GPT2
from jaxctrl.core.lm.families.llama import Llama

FAMILIES: dict[str, Any] = {"gpt2": GPT2, "openai-gpt": GPT2, "llama": Llama, "mistral": Llama, "qwen2": Llama}
"""By a config's `model_type`. Each has `from_params`, and a `config_type` whose `of` reads and checks a config."""
