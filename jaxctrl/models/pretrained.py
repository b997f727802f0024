"""A language model together with its tokenizer."""

import dataclasses
import functools
import hashlib
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxctrl.core.lm.adapters import block_maps, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.families.ctrl import CTRL
from jaxctrl.core.lm.families.llama import Llama
from jaxctrl.core.lm.families.transformers_gpt2 import as_language_model
from jaxctrl.core.lm.transformer import with_transposes
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.digests import Digest
from jaxctrl.io.sources import listed
from jaxctrl.models.chat import ChatTemplate
from jaxctrl.models.fingerprints import fingerprint
from jaxctrl.runtime import devices, memory

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_END_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")
_UNFINISHED_WORD = "@@"
_ROOM_FOR_TRANSPOSES = 3
_ANCHOR = "a"
"""Text after which tokens are spelt as in the middle of a sentence. Some tokenizers treat the start apart."""

_ENCODING = threading.Lock()
"""A tokenizer keeps a call's options as its own state."""


class AdapterInfo(NamedTuple):
    """An adapter's folder, a hash of its weights, the code of each label that it learnt, and the bare model."""

    source: str
    digest: str
    codes: dict[str, str]
    base: "Pretrained"


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A model and its transformers tokenizer.

    Attributes:
        model: A `LanguageModel`. A `FlaxGPT2LMHeadModel` becomes a `TransformersGPT2`.
        tokenizer: The model's.
        name: With `backend` and `dtype`, it labels the samples.
        adapter: What is known of its adapter, if it has one.
        generation_config: The dictionary in `generation_config.json`: the end tokens, and how a chat is sampled.
        backward: Whether PPLM and `finetune` may keep transposed copies of the matrices.
    """

    model: LanguageModel
    tokenizer: "PreTrainedTokenizerBase"
    name: str = "in-memory"
    backend: str | None = None
    dtype: str | None = None
    generation_config: Mapping[str, object] = dataclasses.field(default_factory=dict)
    adapter: AdapterInfo | None = None
    backward: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", as_language_model(self.model))

    @property
    def title(self) -> str:
        """Its name, with that of any adapter."""
        return f"{self.name} with {self.adapter.source}" if self.adapter else self.name

    @property
    def is_ctrl(self) -> bool:
        """Whether it is CTRL, whose tokens and control codes are its own."""
        return isinstance(self.model, CTRL)

    @property
    def chat_template(self) -> ChatTemplate:
        """Turns messages into its tokens."""
        return ChatTemplate(self.tokenizer, self.name, self.tokenize)

    @functools.cached_property
    def is_chat_model(self) -> bool:
        """Whether it is tuned for chat: its template ends a reply with one of its end tokens."""
        return bool(self.tokenizer.chat_template) and self.chat_template.ends_turn_with(self.end_tokens)

    def encode(self, prompt: str, chat: bool = False) -> list[int]:
        """Returns a prompt's ids: after one start token, or with `chat` as a user's turn."""
        if chat:
            return self.chat_template.encode([{"role": "user", "content": prompt}])
        ids = self.tokenize(prompt)
        return ids if ids[: len(self._start)] == self._start else [*self._start, *ids]

    def tokenize(self, text: str, **options: bool) -> list[int]:
        """Returns the ids of a text alone, with no start token."""
        ids = self._tokenize(text, **options)
        require(
            max(ids, default=0) < self.model.vocab_size,
            f"The tokenizer of {self.name} has tokens that its weights lack. Resize the model's embeddings.",
        )
        return ids

    def decode(self, token_ids: Sequence[int]) -> str:
        """Spells tokens as the continuation of a text, with any space before the first."""
        spelt = self.tokenizer.decode([*self._anchor, *token_ids], clean_up_tokenization_spaces=False)
        text = spelt.lstrip(" ").removeprefix(_ANCHOR)
        return text.removesuffix(_UNFINISHED_WORD) if self.is_ctrl else text

    def word_tokens(self, entry: str) -> list[int]:
        """Returns the tokens that spell a word or a phrase after a space, or as an added token."""
        added = self.added_tokens
        return [added[entry]] if entry in added else self._tokenize(f"{_ANCHOR} {entry}")[len(self._anchor) :]

    def continuation_tokens(self, text: str) -> list[int]:
        """Returns the tokens that spell a text straight after a word. A marker stays text."""
        for before in (_ANCHOR, "\n"):  # A letter may merge with the text, and a line's end with spaces.
            ids = self.tokenize(before + text, split_special_tokens=True)
            opening = self._tokenize(before)
            if ids[: len(opening)] == opening:
                return ids[len(opening) :]
        return self.tokenize(text, split_special_tokens=True)

    def word_token(self, word: str) -> int | None:
        """Returns the one token that spells a word, if there is one."""
        ids = self.word_tokens(word)
        return ids[0] if len(ids) == 1 and ids[0] < self.model.vocab_size else None

    @functools.cached_property
    def added_tokens(self) -> dict[str, int]:
        """The ids of the added tokens, which the tokenizer would list anew each time."""
        return self.tokenizer.added_tokens_encoder

    @functools.cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """The ends of a text and of a turn."""
        ends = [*self._tokenizers_ends, *listed(self.generation_config.get("eos_token_id"))]
        return tuple(dict.fromkeys(end for end in ends if isinstance(end, int) and end < self.model.vocab_size))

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
        """A hash of the spellings."""
        return hashlib.sha256(json.dumps(self.spellings).encode()).hexdigest()[:16]

    @functools.cached_property
    def has_text(self) -> Bool[np.ndarray, "1 vocab"]:
        """Whether each id has a spelling."""
        return np.array([list(map(bool, self.spellings))])

    @functools.cached_property
    def sorted_spellings(self) -> list[tuple[str, int]]:
        """Each ordinary token's spelling and id, in order of spelling."""
        special = set(self.tokenizer.all_special_ids)
        return sorted((text, token) for token, text in enumerate(self.spellings) if text and token not in special)

    @functools.cached_property
    def fingerprint(self) -> Digest:
        """A hash of the weights, of any adapter, and of the config."""
        return fingerprint(self.model, self.adapter.digest if self.adapter else "")

    def has_fingerprint(self, stored: str) -> bool:
        """Tells whether a stored fingerprint, of any release, is this model's."""
        return self.fingerprint.startswith(stored)

    @functools.cached_property
    def for_gradients(self) -> LanguageModel:
        """The model with transposed copies of its matrices, where they are allowed and there is room for them."""
        if self.adapter:  # All adapters of a model share those copies.
            changes = {name: linear.change for name, linear in block_maps(self.model).items() if linear.change}
            return with_adapter(self.adapter.base.for_gradients, changes)
        has_room = _ROOM_FOR_TRANSPOSES * devices.bytes_on_one(self.model) < memory.host_bytes()
        return with_transposes(self.model) if self.backward and has_room else self.model

    @property
    def _tokenizers_ends(self) -> list[int]:
        ends = (*map(self.added_tokens.get, _END_OF_TEXT), self.tokenizer.eos_token_id)
        return [end for end in ends if end is not None]

    @functools.cached_property
    def _anchor(self) -> list[int]:
        return self._tokenize(_ANCHOR)

    @functools.cached_property
    def _start(self) -> list[int]:
        """What the tokenizer puts first; or else the token between training texts. The original GPT has none."""
        if first := list(itertools.takewhile(lambda token: token != self._anchor[0], self.tokenizer.encode(_ANCHOR))):
            return first
        if isinstance(self.model, Llama) or self.tokenizer.bos_token_id is None:
            return self._tokenizers_ends[:1]
        return [self.tokenizer.bos_token_id]

    def _tokenize(self, text: str, **options: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise JaxctrlError(f"{text[:40]!a} is not valid Unicode. Pass it as UTF-8.") from None
        with _ENCODING:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)
