"""A pretrained model's tokens as MaskGAN's vocabulary."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Self

from jaxctrl.errors import require
from jaxctrl.maskgan.core.adapted import MARKERS, Backbone
from jaxctrl.maskgan.data.vocabulary import END, END_ID, HTML_BREAK, UNKNOWN, Vocabulary
from jaxctrl.models.loading import load_model
from jaxctrl.models.pretrained import Pretrained

_loaded = functools.lru_cache(maxsize=1)(load_model)
"""A run is opened several times as it trains, and the runs of several seeds share their model."""


@dataclasses.dataclass(frozen=True)
class Subwords(Vocabulary):
    """A vocabulary of the two markers and then a model's own tokens. `fingerprint` is a hash of that model."""

    model: str
    fingerprint: str

    @classmethod
    def of(cls, model: str, labels: Iterable[str]) -> Self:
        """Makes the vocabulary of a model."""
        pretrained = _loaded(model)
        require(
            len(pretrained.encode("")) == 1 and pretrained.end_tokens,
            f"{model} has no tokens to start and end a text, which MaskGAN needs. Choose another model, such as gpt2.",
        )
        return cls("model", [UNKNOWN, END, *pretrained.spellings], sorted(set(labels)), model, pretrained.fingerprint)

    @functools.cached_property
    def pretrained(self) -> Pretrained:
        """The model, which must still have the same weights."""
        pretrained = _loaded(self.model)
        require(
            pretrained.has_fingerprint(self.fingerprint),
            f"{self.model} has other weights than this MaskGAN was trained on. Restore them, or train afresh.",
        )
        return pretrained

    def backbone(self, rank: int) -> Backbone:
        """Returns the model as the networks take it, with adapters of this rank."""
        pretrained = self.pretrained
        return Backbone(rank, pretrained.encode("")[0], pretrained.end_tokens[0], lambda: pretrained.model)

    @property
    def separator(self) -> str:
        return ""

    def tokenize(self, text: str) -> list[str]:
        """Splits a text. A space at the end belongs to the word that follows."""
        ids = self.pretrained.tokenize(HTML_BREAK.sub(" ", text).rstrip(" "), split_special_tokens=True)
        return [self.tokens[MARKERS + index] for index in ids]

    def decode(self, ids: Iterable[int]) -> str:
        """Joins ids into text. The end marker is spelt as the model's own."""
        end = self.pretrained.end_tokens[0]
        return self.pretrained.decode([end if index == END_ID else index - MARKERS for index in ids])
