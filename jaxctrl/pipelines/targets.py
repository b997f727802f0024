"""From `space@2` and `head.pt:positive` to the attribute that steers."""

import dataclasses
import logging
import math
from pathlib import Path
from typing import NamedTuple, Self

from jaxctrl.attributes.bag import BagOfWords
from jaxctrl.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.files import paper
from jaxctrl.files.heads import Head, load_head
from jaxctrl.files.word_lists import read_word_list
from jaxctrl.pipelines.models import Pretrained

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Topic:
    source: str
    words: list[str]
    weight: float = 1.0

    @classmethod
    def parse(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE[@WEIGHT]`."""
        source, weight = _split_weight(spec)
        source = paper.PREFIX + source if prefer_paper and source in paper.WORD_LISTS else source
        return cls(source, read_word_list(source), weight)

    def describe(self) -> str:
        return _with_weight(self.source, self.weight)

    def attribute(self, pretrained: Pretrained, count_repeats: bool) -> Attribute:
        tokens = {word: pretrained.word_token(word) for word in self.words}
        ids = [token for word in (self.words if count_repeats else tokens) if (token := tokens[word]) is not None]
        unusable = ", ".join(word for word, token in tokens.items() if token is None)
        require(ids, f"No entry of {self.source} is a single token, so none can steer: {unusable}. Add common words.")
        if unusable:
            left_out = sum(token is None for token in tokens.values())
            logger.warning(
                "%d of the %d entries of %s are not a single token, and are left out: %s",
                left_out,
                len(tokens),
                self.source,
                unusable,
            )
        return BagOfWords.from_tokens(ids, pretrained.model.vocab_size)


class HeadClass(NamedTuple):
    head: Head
    label: str
    weight: float = 1.0

    @classmethod
    def parse(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE:CLASS[@WEIGHT]`."""
        rest, weight = _split_weight(spec)
        source, _, label = (rest, "", "") if ":" not in rest or Path(rest).exists() else rest.rpartition(":")
        head = load_head(paper.PREFIX + source if prefer_paper and source in paper.HEADS else source)
        require(
            head.class_index(label) is not None,
            f"{head.source} has no class {label!r}. Write {source}:CLASS with one of: {', '.join(head.classes)}.",
        )
        return cls(head, label, weight)

    def describe(self) -> str:
        return _with_weight(f"{self.head.source}:{self.label}", self.weight)

    def attribute(self, pretrained: Pretrained) -> Attribute:
        head, width = self.head, self.head.weight.shape[1]
        require(
            width == pretrained.model.width,
            f"{head.source} has width {width}, but {pretrained.name} has width {pretrained.model.width}. "
            f"Use the model that the head was trained on{f', {head.model}' if head.model else ''}.",
        )
        if head.model and Path(head.model).name != Path(pretrained.name).name:
            logger.warning("%s was trained on %s, not on %s.", head.source, head.model, pretrained.name)
        return head.attribute(self.label)


def _split_weight(spec: str) -> tuple[str, float]:
    source, separator, suffix = spec.rpartition("@")
    try:
        weight = float(suffix)
    except ValueError:
        return spec, 1.0
    if not separator or Path(spec).exists():
        return spec, 1.0
    require(0 < weight < math.inf, f"The weight in {spec!r} must be a number above 0.")
    return source, weight


def _with_weight(source: str, weight: float) -> str:
    return source if weight == 1 else f"{source}@{weight}"
