"""What is timed, and the least work that each case needs."""

from typing import Any, NamedTuple

from jaxctrl.core.lm.families.gpt2_weights import GPT2Config
from jaxctrl.requests.methods.pplm import PPLMSettings
from jaxctrl.requests.options import DEFAULTS
from jaxctrl.requests.presets import PRESETS

MEDIUM = GPT2Config(n_embd=1024, n_layer=24, n_head=16)
PROMPT_TOKENS = 4
BAG_TOKENS = 100
HEAD_CLASSES = 5
VOCAB = 10_000
WIDTH = 650
LAYERS = 2
WINDOW = 20
DISCRIMINATOR_STEPS = 2
MIDDLE_STEPS = 4
TRAINED_TOKENS = 32
RANK = 8
RANKING = "ranking/jaxctrl/10"
FIRST_TOKEN = ("first-token/warm", "first-token/cold", "first-token/transformers")


class Case(NamedTuple):
    task: str
    runner: str
    rows: int
    length: int = 50

    @property
    def name(self) -> str:
        return f"{self.task}/{self.runner}/{self.rows}" + (f"/{self.length}" if self.length != 50 else "")

    @property
    def is_training(self) -> bool:
        return self.task in ("maskmle", "adversarial", "finetune")

    @property
    def library(self) -> str:
        return (
            "peer"
            if self.runner in ("ctranslate2", "generate", "peft")
            else "torch"
            if "torch" in self.runner
            else "jax"
        )

    @property
    def is_timed_in_the_middle(self) -> bool:
        """A token costs more as the text grows, and exact PPLM is too slow to time them all."""
        return self.task in ("topic", "sentiment") and self.runner in ("jaxctrl", "bfloat16", "transformers")

    @property
    def settings(self) -> dict[str, Any]:
        paper = PRESETS["paper-sentiment" if self.task == "sentiment" else "paper-topic"]
        size = {"samples": self.rows, "keep": None, "length": self.length, "length_includes_prompt": False}
        method = "plain" if self.task == "plain" else self.runner if self.runner in ("vector", "weighted") else "pplm"
        own = {
            name: value for name, value in paper.items() if method == "pplm" or name not in PPLMSettings.__annotations__
        }
        return DEFAULTS | own | size | {"method": method}

    @property
    def is_exact(self) -> bool:
        """Whether `least_work` is the work that it has to do."""
        return self.runner not in ("fast", "vector", "weighted")

    def least_work(self, config: GPT2Config) -> tuple[float, float]:
        """The bytes of weights read and the floating-point operations in products, for one step of all rows."""
        if self.task == "finetune":
            weights = 2 * (12 * config.n_layer * config.n_embd + config.vocab_size) * config.n_embd
            return 4 * weights, 2 * self.rows * TRAINED_TOKENS * weights
        if self.is_training:
            lstm = LAYERS * 8 * WIDTH**2
            attention = 3 * WIDTH**2
            words = VOCAB * WIDTH
            generator = 2 * lstm + attention + words
            judge = 3 * lstm + 5 * WIDTH**2
            adversarial = DISCRIMINATOR_STEPS * (generator + 3 * judge + lstm) + 3 * generator + 3 * lstm + attention
            return 4 * generator, 2 * self.rows * WINDOW * (3 * generator if self.task == "maskmle" else adversarial)
        passes = {"plain": 1, "topic": 2 + 2 * 3, "sentiment": 2 + 4 * 10}[self.task]
        weights = passes * (12 * config.n_layer * config.n_embd + config.vocab_size) * config.n_embd
        return (2 if self.runner == "bfloat16" else 4) * weights, 2 * self.rows * weights


CASES = [
    Case("topic", "jaxctrl", 1),
    Case("topic", "jaxctrl", 10),
    Case("topic", "jaxctrl", 32),
    Case("topic", "jaxctrl", 10, length=500),
    Case("topic", "bfloat16", 10),
    Case("topic", "transformers", 10),
    Case("topic", "torch-authors", 1),
    Case("topic", "torch-batched", 1),
    Case("topic", "torch-batched", 10),
    Case("topic", "torch-batched", 32),
    Case("sentiment", "jaxctrl", 10),
    Case("sentiment", "torch-authors", 1),
    Case("sentiment", "torch-batched", 10),
    Case("plain", "jaxctrl", 1),
    Case("plain", "bfloat16", 1),
    Case("plain", "ctranslate2", 1),
    Case("plain", "jaxctrl", 10),
    Case("plain", "ctranslate2", 10),
    Case("plain", "generate", 10),
    Case("topic", "fast", 10),
    Case("sentiment", "fast", 10),
    Case("topic", "vector", 10),
    Case("maskmle", "jaxctrl", 20),
    Case("maskmle", "torch", 20),
    Case("adversarial", "jaxctrl", 128),
    Case("adversarial", "torch", 128),
    Case("finetune", "jaxctrl", 8),
    Case("finetune", "peft", 8),
]
ACCELERATOR_CASES = [Case("topic", "jaxctrl", 256), Case("topic", "bfloat16", 256), Case("topic", "torch-batched", 256)]
