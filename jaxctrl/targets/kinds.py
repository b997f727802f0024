"""From `space@2` and `sentiment:positive` to the attribute that steers."""

import dataclasses
import logging
import math
from pathlib import Path
from typing import Self

from jaxctrl.core.attributes.avoid import Avoid
from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.phrases import BagOfPhrases
from jaxctrl.errors import require
from jaxctrl.generation.settings import Settings
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import Sources, listed
from jaxctrl.targets import paper
from jaxctrl.targets.head_file import Head
from jaxctrl.targets.heads import head_names, load_head
from jaxctrl.targets.word_lists import read_word_list, split_words

logger = logging.getLogger(__name__)

_LONGEST_PHRASE = 31


@dataclasses.dataclass(frozen=True)
class Topic:
    source: str
    words: list[str]
    weight: float = 1.0
    avoided: bool = False
    typed: bool = False

    @classmethod
    def parse(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE[@WEIGHT]`."""
        source, weight = _split_weight(spec)
        source = paper.PREFIX + source if prefer_paper and source in paper.WORD_LISTS else source
        return cls(source, read_word_list(source), weight)

    @classmethod
    def inline(cls, spec: str) -> Self:
        """Reads `WORD, WORD[@WEIGHT]`."""
        source, weight = _split_weight(spec)
        words = split_words(source)
        require(words, f'{spec!r} has no words. Write them with commas, as in "tide, coral reef".')
        return cls(source, words, weight, typed=True)

    @property
    def option(self) -> str:
        """The option of `generate` that takes `describe()`."""
        return "avoid" if self.avoided else "words" if self.typed else "topics"

    def describe(self) -> str:
        return _with_weight(self.source, self.weight)

    def attribute(self, pretrained: Pretrained, settings: Settings) -> Attribute:
        vocab_size, longest = pretrained.model.vocab_size, _LONGEST_PHRASE if settings.phrases else 1
        spelt = {word: pretrained.word_tokens(word) for word in self.words}
        usable = {word: ids for word, ids in spelt.items() if 0 < len(ids) <= longest and max(ids) < vocab_size}
        unusable = ", ".join(word[:80] for word in spelt if word not in usable)
        fit = f"within {longest} tokens" if settings.phrases else "a single token"
        require(usable, f"No entry of {self.source} is {fit}, so none can steer: {unusable}. Add common words.")
        if unusable:
            counts = (len(spelt) - len(usable), len(spelt))
            logger.warning(
                "%d of the %d entries of %s are not %s, and are left out: %s", *counts, self.source, fit, unusable
            )
        entries = [usable[word] for word in (self.words if settings.count_repeated_words else spelt) if word in usable]
        if any(len(ids) > 1 for ids in entries):
            bag: Attribute = BagOfPhrases.from_entries(entries, vocab_size)
        else:
            bag = BagOfWords.from_tokens([token for (token,) in entries], vocab_size)
        return Avoid(bag) if self.avoided else bag


@dataclasses.dataclass(frozen=True)
class HeadClass:
    head: Head
    label: str
    weight: float = 1.0
    avoided: bool = False

    @classmethod
    def parse(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE:CLASS[@WEIGHT]`."""
        rest, weight = _split_weight(spec)
        source, _, label = (rest, "", "") if ":" not in rest or _exists(rest) else rest.rpartition(":")
        head = load_head(paper.PREFIX + source if prefer_paper and source in paper.HEADS else source)
        require(
            head.class_index(label) is not None,
            f"{head.source} has no class {label!r}. Write {source}:CLASS with one of: {', '.join(head.classes)}.",
        )
        return cls(head, label, weight)

    @property
    def option(self) -> str:
        return "avoid" if self.avoided else "heads"

    def describe(self) -> str:
        return _with_weight(f"{self.head.source}:{self.label}", self.weight)

    def fitted(self, pretrained: Pretrained) -> Self:
        """A head that ships with jaxctrl may have a version for this model."""
        if self.head.source not in head_names():
            return self
        return dataclasses.replace(self, head=load_head(self.head.source, width=pretrained.model.width))

    def attribute(self, pretrained: Pretrained, settings: Settings) -> Attribute:
        check_head(self.head, pretrained)
        attribute = self.head.attribute(self.label)
        return Avoid(attribute) if self.avoided else attribute


Target = Topic | HeadClass


def parse_targets(
    topics: Sources, words: Sources, heads: Sources, avoid: Sources, prefer_paper: bool
) -> tuple[list[Topic], list[HeadClass]]:
    targets: list[Target] = [Topic.parse(spec, prefer_paper) for spec in listed(topics)]
    targets += [Topic.inline(spec) for spec in listed(words)]
    targets += [HeadClass.parse(spec, prefer_paper) for spec in listed(heads)]
    targets += [dataclasses.replace(_avoided(spec, prefer_paper), avoided=True) for spec in listed(avoid)]
    bags = [target for target in targets if isinstance(target, Topic)]
    return bags, [target for target in targets if isinstance(target, HeadClass)]


def check_head(head: Head, pretrained: Pretrained) -> None:
    width = head.weight.shape[1]
    require(
        width == pretrained.model.width,
        f"{head.source} has width {width}, but {pretrained.name} has width {pretrained.model.width}. "
        f"Use the model that the head was trained on{f', {head.model}' if head.model else ''}.",
    )
    if head.fingerprint:
        same = head.fingerprint == pretrained.fingerprint
    else:
        same = not head.model or Path(head.model).name == Path(pretrained.name).name
    if not same:
        logger.warning("%s was trained on %s, and %s has other weights.", head.source, head.model, pretrained.name)


def _avoided(spec: str, prefer_paper: bool) -> Target:
    if not _exists(_split_weight(spec)[0]):
        if "," in spec:
            return Topic.inline(spec)
        if ":" in spec:
            return HeadClass.parse(spec, prefer_paper)
    return Topic.parse(spec, prefer_paper)


def _exists(name: str) -> bool:
    try:
        return Path(name).exists()
    except OSError:  # A long list of words is no file name.
        return False


def _split_weight(spec: str) -> tuple[str, float]:
    source, separator, suffix = spec.rpartition("@")
    try:
        weight = float(suffix)
    except ValueError:
        return spec, 1.0
    if not separator or _exists(spec):
        return spec, 1.0
    require(0 < weight < math.inf, f"The weight in {spec!r} must be a number above 0.")
    return source, weight


def _with_weight(source: str, weight: float) -> str:
    return source if weight == 1 else f"{source}@{weight}"
