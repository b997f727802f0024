"""A language model together with its tokenizer."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.families.ctrl import CTRL
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.chat import encode_chat

_END_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")
_UNFINISHED_WORD = "@@"
_ANCHOR = "a"
"""Text after which tokens are spelt as in the middle of a sentence. Some tokenizers treat the start apart."""


class AdapterNote(NamedTuple):
    """Its folder, a hash of its weights, and the control code of each label that it was trained with."""

    source: str
    digest: str
    codes: dict[str, str]


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A model and its transformers tokenizer. `name`, `backend` and `dtype` only label the samples."""

    model: LanguageModel
    tokenizer: Any
    name: str = "in-memory"
    backend: str | None = None
    dtype: str | None = None
    configured_end_tokens: tuple[int, ...] = ()
    adapter: AdapterNote | None = None

    @property
    def title(self) -> str:
        return f"{self.name} with {self.adapter.source}" if self.adapter else self.name

    @property
    def is_ctrl(self) -> bool:
        return isinstance(self.model, CTRL)

    def encode(self, prompt: str, chat: bool = False) -> list[int]:
        """The prompt's token ids: after the start token, or with `chat` as a user's turn in the chat template."""
        return (
            encode_chat(self, [{"role": "user", "content": prompt}]) if chat else [*self._start, *self.tokenize(prompt)]
        )

    def tokenize(self, text: str, **options: Any) -> list[int]:
        """The ids of the text alone, with no start token."""
        ids = self._tokenize(text, **options)
        require(
            max(ids, default=0) < self.model.vocab_size,
            f"The tokenizer of {self.name} has tokens that its weights lack. Resize the model's embeddings.",
        )
        return ids

    def decode(self, token_ids: Sequence[int]) -> str:
        """Spells tokens as the continuation of a text, with any space before the first."""
        spelt = self.tokenizer.decode([*self._anchor, *token_ids], clean_up_tokenization_spaces=False)
        return spelt.lstrip(" ").removeprefix(_ANCHOR).removesuffix(_UNFINISHED_WORD * self.is_ctrl)

    def word_tokens(self, entry: str) -> list[int]:
        """The tokens that spell a word or a phrase after a space, or as an added token."""
        added = self.tokenizer.added_tokens_encoder
        return [added[entry]] if entry in added else self._tokenize(f"{_ANCHOR} {entry}")[len(self._anchor) :]

    def continuation_tokens(self, text: str) -> list[int]:
        """The tokens that spell a text straight after a word. A marker in it stays text."""
        for before in (_ANCHOR, "\n"):  # A letter may merge with the text, and a line's end with spaces.
            ids, opening = self.tokenize(before + text, split_special_tokens=True), self._tokenize(before)
            if ids[: len(opening)] == opening:
                return ids[len(opening) :]
        return self.tokenize(text, split_special_tokens=True)

    def word_token(self, word: str) -> int | None:
        """The one token that spells a word, if there is one."""
        ids = self.word_tokens(word)
        return ids[0] if len(ids) == 1 and ids[0] < self.model.vocab_size else None

    @functools.cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """The ends of a text and of a turn."""
        configured = (end for end in self.configured_end_tokens if end < self.model.vocab_size)
        return tuple(dict.fromkeys((*self.tokenizer_end_tokens, *configured)))

    @functools.cached_property
    def tokenizer_end_tokens(self) -> tuple[int, ...]:
        added = self.tokenizer.added_tokens_encoder
        ends = [*(added.get(name) for name in _END_OF_TEXT), self.tokenizer.eos_token_id]
        return tuple(dict.fromkeys(end for end in ends if end is not None))

    @functools.cached_property
    def spellings(self) -> list[str]:
        """Each id as the vocabulary writes it. Weights may have rows past the last token, whose spelling is empty."""
        spellings = [""] * self.model.vocab_size
        for spelling, token in self.tokenizer.get_vocab().items():
            if token < len(spellings):
                spellings[token] = spelling
        return spellings

    @functools.cached_property
    def vocabulary_hash(self) -> str:
        return hashlib.sha256(json.dumps(self.spellings).encode()).hexdigest()[:16]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of any adapter, and of the norms and biases, which tell fine-tunes apart in any backend."""
        vectors = sorted(np.asarray(vector).tobytes() for vector in self.model.vectors())
        return hashlib.sha256(b"".join(vectors) + (self.adapter.digest.encode() if self.adapter else b"")).hexdigest()[
            :16
        ]

    @functools.cached_property
    def position_bytes(self) -> int:
        """What one position of one row takes in a cache."""
        if size := getattr(getattr(self.model, "config", None), "cached_floats", 0):
            return 4 * size
        layers = jax.eval_shape(type(self.model).prefill, self.model, np.zeros((1, 1), np.int32))[1]
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(layers))

    @functools.cached_property
    def _anchor(self) -> list[int]:
        return self._tokenize(_ANCHOR)

    @functools.cached_property
    def _start(self) -> list[int]:
        """What the tokenizer puts first; or else the token between training texts. The original GPT has none."""
        if first := list(itertools.takewhile(lambda token: token != self._anchor[0], self.tokenizer.encode(_ANCHOR))):
            return first
        if isinstance(self.model, Llama) or self.tokenizer.bos_token_id is None:
            return list(self.tokenizer_end_tokens[:1])
        return [self.tokenizer.bos_token_id]

    def _tokenize(self, text: str, **options: Any) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise JaxctrlError(f"{text[:40]!a} is not valid Unicode. Pass it as UTF-8.") from None
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)
