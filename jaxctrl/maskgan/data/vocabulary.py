"""Splitting text into words or characters, and numbering them."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import regex

from jaxctrl.errors import require
from jaxctrl.io.tables import simple_name

UNKNOWN = "<unk>"
END = "<eos>"
UNKNOWN_ID = 0
END_ID = 1

_PATTERNS: dict[str, "re.Pattern[str] | regex.Pattern[str]"] = {
    "characters": re.compile(r"[^\r\n]"),
    "spaces": re.compile(r"\S+"),
    "punctuation": re.compile(r"<unk>|<eos>|\w+(?:['\u2019.-]\w+)*|\S"),
    "words": regex.compile(r"<unk>|<eos>|\w+(?:['\u2019.-]\w+)*|\S"),
}
"""Unlike `re`, `regex` counts combining marks as part of a word. `punctuation` is the split of runs before format 3."""

HTML_BREAK = re.compile(r"(?:<br\s*/?>)+")
_ATTACHED_PUNCTUATION = regex.compile(r"[^\W\d]{2}[,!?;\u060c\u061f\u0964](?:\s|$)|[^\W\d]{5}\.(?:\s|$)")
_RAW_TEXT_RATE = 0.005


def choose_split(texts: Sequence[str], unit: str) -> str:
    """Chooses how to split: at spaces if the text is already tokenised, and else at punctuation too."""
    if unit == "char":
        return "characters"
    attached = sum(len(_ATTACHED_PUNCTUATION.findall(text)) for text in texts)
    return "words" if attached > _RAW_TEXT_RATE * sum(text.count(" ") + 1 for text in texts) else "spaces"


def tokenize(text: str, split: str) -> list[str]:
    """Splits a text in one of the ways of `choose_split`."""
    return _PATTERNS[split].findall(HTML_BREAK.sub(" ", text) if split in ("punctuation", "words") else text)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Numbers tokens: the two markers, then the rest by falling frequency. `labels` is empty without classes."""

    split: str
    tokens: Sequence[str]
    labels: Sequence[str]

    @classmethod
    def build(cls, texts: Iterable[Sequence[str]], split: str, size: int, labels: Iterable[str]) -> Self:
        """Makes a vocabulary of the commonest tokens."""
        counts = Counter(token for text in texts for token in text if token not in (UNKNOWN, END))
        ranked = sorted(counts, key=lambda token: (-counts[token], token))
        return cls(split, [UNKNOWN, END, *ranked][:size], sorted(set(labels)))

    @property
    def separator(self) -> str:
        """What stands between two tokens."""
        return "" if self.split == "characters" else " "

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def tokenize(self, text: str) -> list[str]:
        """Splits a text."""
        return tokenize(text, self.split)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Returns the ids. A token that is not known as it is may be known in lower case."""
        ids = self._ids
        return [ids[token] if token in ids else ids.get(token.lower(), UNKNOWN_ID) for token in tokens]

    def decode(self, ids: Iterable[int]) -> str:
        """Joins ids into text."""
        return self.separator.join(self.tokens[index] for index in ids)

    def label_id(self, label: str) -> int:
        """Returns a label's number, and refuses one that it lacks."""
        known = f"Choose from: {', '.join(self.labels)}." if self.labels else "It was trained without labels."
        require(simple_name(label) in self.labels, f"This model has no label {label!r}. {known}")
        return self.labels.index(simple_name(label))
