"""A list of words as a target."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.phrases import BagOfPhrases
from jaxctrl.errors import require
from jaxctrl.io.entries import join_entries, split_entries
from jaxctrl.models.spelling import continuing_a_word
from jaxctrl.targets import paper, priming
from jaxctrl.targets.contract import Reader, Target, split_weight
from jaxctrl.targets.ordinary_text import ordinary_sentences
from jaxctrl.targets.words.lists import is_named_list, read_word_list

logger = logging.getLogger(__name__)

_LONGEST_PHRASE = 31
_EVIDENCE_SCALE = 0.1
_BIAS = 0.0
_GAIN = 20.0


@dataclasses.dataclass(frozen=True, eq=False)
class Topic(Target):
    """Once it is fitted, it has the tokens of the `entries` that can steer, and the `unused` words, which cannot."""

    score_meaning = "the log of the share of the list's words that a text uses"

    words: list[str]
    entries: Sequence[list[int]] = ()
    unused: Sequence[str] = ()

    @classmethod
    def parse(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE[@WEIGHT]`."""
        source, weight = split_weight(spec)
        source = paper.PREFIX + source if prefer_paper and source in paper.WORD_LISTS else source
        return cls(source, read_word_list(source), option="topics", weight=weight)

    @classmethod
    def typed(cls, spec: str, prefer_paper: bool = False) -> Self:
        """Reads `WORD, WORD[@WEIGHT]`."""
        source, weight = split_weight(spec)
        words = split_entries(source)
        require(words, f'{spec!r} has no words. Write them with commas, as in "tide, coral reef".')
        return cls(source, words, option="words", weight=weight)

    @property
    def is_lexical(self) -> bool:
        return True

    @property
    def highlights(self) -> Sequence[str]:
        return () if self.avoided else self.words

    def fitted(self, reader: Reader) -> Self:
        pretrained = reader.pretrained
        has_phrases = reader.bags["phrases"]
        vocab_size = pretrained.model.vocab_size
        longest = _LONGEST_PHRASE if has_phrases else 1
        spelt = {word: pretrained.word_tokens(word) for word in self.words}
        usable = {word: ids for word, ids in spelt.items() if 0 < len(ids) <= longest and max(ids) < vocab_size}
        unused = [word for word in spelt if word not in usable]
        unusable = ", ".join(word[:80] for word in unused)
        fit = f"within {longest} tokens" if has_phrases else "a single token"
        require(usable, f"No entry of {self.source} is {fit}, so none can steer: {unusable}. Add common words.")
        if unusable:
            counts = (len(unused), len(spelt))
            logger.warning(
                "%d of the %d entries of %s are not %s, and are left out: %s", *counts, self.source, fit, unusable
            )
        counted = self.words if reader.bags["count_repeated_words"] else list(spelt)
        return dataclasses.replace(self, entries=[usable[word] for word in counted if word in usable], unused=unused)

    def attribute(self, reader: Reader) -> Attribute:
        vocab_size = reader.pretrained.model.vocab_size
        if not reader.bags["phrases"]:
            return BagOfWords.from_tokens([token for (token,) in self.entries], vocab_size)
        # Even without a phrase it is a bag of phrases, so that all lists share compiled code.
        has_phrase = any(len(ids) > 1 for ids in self.entries)
        continues_word = continuing_a_word(reader.pretrained) if has_phrase else np.zeros(vocab_size, bool)
        return BagOfPhrases.from_entries(self.entries, vocab_size).replace(continues_word=continues_word)

    def guide(self, reader: Reader) -> TokenGuide:
        evidence: Any = np.float32(_EVIDENCE_SCALE * self._shift(reader).log_probs)
        return TokenGuide(evidence, np.float32(_BIAS), np.float32(_GAIN))

    def direction(self, reader: Reader) -> Float[np.ndarray, "layers width"] | None:
        return self._shift(reader).direction if self.reweighs else None

    def as_guide(self) -> Self | None:
        """What is avoided has no such option."""
        if self.option not in ("topics", "words"):
            return super().as_guide()
        source = self.source + "," * (self.option == "words" and not self.source.endswith(","))
        return dataclasses.replace(self, source=source, option="guides", reweighs=True)

    def contents(self) -> Any:
        return self.source if is_named_list(self.source) else self.words

    def portable(self) -> Self:
        """The words of a file are copied in."""
        if is_named_list(self.source):
            return self
        option = "words" if self.option == "topics" else self.option
        return dataclasses.replace(self, source=join_entries(self.words), option=option)

    def _shift(self, reader: Reader) -> priming.Shift:
        """As a guide, a list stands for what the model expects more of after reading some of its words."""
        ordinary = [word for sentence in ordinary_sentences() for word in sentence.rstrip(".").split()]
        return priming.shift_by_words(reader.pretrained, self.words, ordinary)
