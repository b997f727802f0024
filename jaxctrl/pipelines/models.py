"""A language model together with its tokenizer."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.files import model_folder
from jaxctrl.lm.contract import LanguageModel
from jaxctrl.lm.gpt2 import GPT2
from jaxctrl.lm.gpt2_weights import GPT2Config
from jaxctrl.lm.transformers_gpt2 import TransformersGPT2, flax_gpt2_module


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A model and its transformers tokenizer. The other fields only label the samples."""

    model: LanguageModel
    tokenizer: Any
    name: str = "in-memory"
    backend: str | None = None
    dtype: str | None = None

    def encode(self, prompt: str) -> list[int]:
        """The prompt's token ids, after the start token."""
        start = self.tokenizer.bos_token_id
        ids = [self.tokenizer.eos_token_id if start is None else start, *self._tokenize(prompt)]
        require(
            max(ids) < self.model.vocab_size,
            f"The tokenizer of {self.name} has tokens that its weights lack. Resize the model's embeddings.",
        )
        return ids

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(token_ids), clean_up_tokenization_spaces=False)

    def word_token(self, word: str) -> int | None:
        """The one token that spells a word after a space, or as an added token, if there is one."""
        added = self.tokenizer.added_tokens_encoder
        ids = [added[word]] if word in added else self._tokenize(" " + word)
        return ids[0] if len(ids) == 1 and ids[0] < self.model.vocab_size else None

    def _tokenize(self, text: str) -> list[int]:
        require(
            not any("\ud800" <= character <= "\udfff" for character in text),
            f"{text[:40]!a} is not valid Unicode. Pass it as UTF-8.",
        )
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def load_model(name: str | Path = "gpt2", *, backend: str = "jaxctrl", dtype: str = "float32") -> Pretrained:
    """Loads a GPT-2 or a fine-tune of one.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        backend: `jaxctrl` for the tuned model, or `transformers` for that library's Flax modules.
        dtype: `float32`, or `bfloat16` for the matrices of the tuned model.
    """
    require(backend in ("jaxctrl", "transformers"), f"Unknown backend {backend!r}. Use jaxctrl or transformers.")
    require(dtype in ("float32", "bfloat16"), f"Unknown dtype {dtype!r}. Use float32 or bfloat16.")
    if backend == "transformers":
        require(dtype == "float32", "The transformers backend runs in float32. Use the default for bfloat16.")
        flax_gpt2_module()
    folder = model_folder.locate(str(name))
    config = GPT2Config.of(model_folder.read_config(folder))
    tokenizer = model_folder.read_tokenizer(folder)
    weights = model_folder.read_weights(folder)
    if backend == "transformers":
        return Pretrained(TransformersGPT2.from_params(weights, config), tokenizer, str(name), backend, dtype)
    return Pretrained(GPT2.from_params(weights, config, dtype=dtype), tokenizer, str(name), backend, dtype)
