"""A list of words as a target."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.phrases import BagOfPhrases
from jaxctrl.errors import require
from jaxctrl.io.entries import join_entries, split_entries
from jaxctrl.models.spelling import continuing_a_word
from jaxctrl.targets import paper, priming
from jaxctrl.targets.contract import Direction, Reader, Target, split_weight
from jaxctrl.targets.directions import FROM_WORDS, in_middle_layers
from jaxctrl.targets.ordinary_text import ordinary_words
from jaxctrl.targets.signals import Signal
from jaxctrl.targets.words.lists import is_named_list, read_word_list

logger = logging.getLogger(__name__)

_LONGEST_PHRASE = 31
_EVIDENCE_SCALE = 0.1
_BIAS = 0.0
_GAIN = 20.0


@dataclasses.dataclass(frozen=True, eq=False)
class Topic(Target):
    """A list of words. Once it is fitted, it has the tokens of the `entries` that can steer, and the `unused` rest."""

    score_meaning = "the log of the share of the list's words that a text uses"

    words: list[str]
    entries: Sequence[list[int]] = ()
    unused: Sequence[str] = ()

    @classmethod
    def parse(cls, typed: str, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE[@WEIGHT]`."""
        source, weight = split_weight(typed)
        if prefer_paper and source in paper.WORD_LISTS:
            source = paper.PREFIX + source
        return cls(source, read_word_list(source), option="topics", weight=weight)

    @classmethod
    def typed(cls, typed: str, prefer_paper: bool = False) -> Self:
        """Reads `WORD, WORD[@WEIGHT]`."""
        source, weight = split_weight(typed)
        words = split_entries(source)
        require(words, f'{typed!r} has no words. Write them with commas, as in "tide, coral reef".')
        return cls(source, words, option="words", weight=weight)

    @property
    def signals(self) -> Signal:
        """As a guide it has no loss. Avoided, it has no direction, which would push where no word of it is near."""
        if self.option == "guides":
            return Signal.WEIGHTS | Signal.DIRECTION | Signal.SCORE
        if self.avoided:
            return Signal.LOSS | Signal.WEIGHTS | Signal.SCORE
        return Signal.LOSS | Signal.WEIGHTS | Signal.DIRECTION | Signal.SCORE

    @property
    def is_lexical(self) -> bool:
        return True

    @property
    def listed_words(self) -> Sequence[str]:
        return self.words

    @property
    def unused_words(self) -> Sequence[str]:
        return self.unused

    def _fit(self, reader: Reader) -> Self:
        vocab_size = reader.pretrained.model.vocab_size
        longest = _LONGEST_PHRASE if reader.phrases else 1
        spelt = {word: reader.pretrained.word_tokens(word) for word in self.words}
        usable = {word: ids for word, ids in spelt.items() if 0 < len(ids) <= longest and max(ids) < vocab_size}
        unused = [word for word in spelt if word not in usable]

        shown = ", ".join(word[:80] for word in unused)
        limit = f"within {longest} tokens" if reader.phrases else "a single token"
        require(usable, f"No entry of {self.source} is {limit}, so none can steer: {shown}. Add common words.")
        if unused:
            message = "%d of the %d entries of %s are not %s, and are left out: %s"
            logger.warning(message, len(unused), len(spelt), self.source, limit, shown)

        counted = self.words if reader.count_repeated_words else list(spelt)
        return dataclasses.replace(self, entries=[usable[word] for word in counted if word in usable], unused=unused)

    def attribute(self, reader: Reader) -> Attribute:
        vocab_size = reader.pretrained.model.vocab_size
        if not reader.phrases:
            return BagOfWords.from_tokens([token for (token,) in self.entries], vocab_size)
        # Even without a phrase it is a bag of phrases, so that all lists share compiled code.
        has_phrase = any(len(ids) > 1 for ids in self.entries)
        continues_word = continuing_a_word(reader.pretrained) if has_phrase else np.zeros(vocab_size, bool)
        return BagOfPhrases.from_entries(self.entries, vocab_size).replace(continues_word=continues_word)

    def token_weights(self, reader: Reader) -> TokenGuide:
        evidence = jnp.asarray(np.float32(_EVIDENCE_SCALE * self._shift(reader).log_probs))
        return TokenGuide(evidence, np.float32(_BIAS), np.float32(_GAIN))

    def direction(self, reader: Reader) -> Direction:
        return in_middle_layers(self._shift(reader).direction, FROM_WORDS)

    def contents(self) -> object:
        return self.source if is_named_list(self.source) else self.words

    def portable(self) -> Self:
        """Copies in the words of a file."""
        if is_named_list(self.source):
            return self
        option = "words" if self.option == "topics" else self.option
        return dataclasses.replace(self, source=join_entries(self.words), option=option)

    def as_option(self, taken: Signal) -> tuple[str, str]:
        """Returns it as a guide where the method takes both its weights and its direction."""
        if Signal.WEIGHTS | Signal.DIRECTION not in taken:
            return super().as_option(taken)
        # In that option, a comma tells words from the name of a list.
        needs_comma = self.option == "words" and not self.source.endswith(",")
        return "guides", dataclasses.replace(
            self, source=f"{self.source},"
        ).describe() if needs_comma else self.describe()

    def _shift(self, reader: Reader) -> priming.Shift:
        """Finds what the model expects more of after reading some of the words."""
        return priming.shift_by_words(reader.pretrained, list(dict.fromkeys(self.words)), ordinary_words())
