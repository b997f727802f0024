"""A list of words as a target."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.phrases import BagOfPhrases
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.spelling import continuing_a_word
from jaxctrl.targets import paper, priming
from jaxctrl.targets.contract import Target, split_weight
from jaxctrl.targets.ordinary_text import ordinary_sentences
from jaxctrl.targets.word_lists import is_named_list, read_word_list, split_words

logger = logging.getLogger(__name__)

_LONGEST_PHRASE = 31
_EVIDENCE_SCALE, _BIAS, _GAIN = 0.1, 0.0, 20.0


@dataclasses.dataclass(frozen=True, eq=False)
class Topic(Target):
    words: list[str]
    shift: priming.Shift | None = None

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
        words = split_words(source)
        require(words, f'{spec!r} has no words. Write them with commas, as in "tide, coral reef".')
        return cls(source, words, option="words", weight=weight)

    @property
    def is_lexical(self) -> bool:
        return True

    @property
    def highlights(self) -> Sequence[str]:
        return () if self.avoided else self.words

    def fitted(self, pretrained: Pretrained) -> Self:
        """As a guide, a list stands for what the model expects more of after reading some of its words."""
        if not self.is_guide:
            return self
        ordinary = [word for sentence in ordinary_sentences() for word in sentence.rstrip(".").split()]
        return dataclasses.replace(self, shift=priming.shift_by_words(pretrained, self.words, ordinary))

    def as_guide(self) -> Self:
        """As `guides` would take it. What is avoided has no such option, and stays as it is."""
        if self.option not in ("topics", "words"):
            return self
        source = self.source + "," * (self.option == "words" and not self.source.endswith(","))
        return dataclasses.replace(self, source=source, option="guides", is_guide=True)

    def guide(self) -> TokenGuide:
        evidence = _EVIDENCE_SCALE * cast(priming.Shift, self.shift).log_probs
        return TokenGuide(jnp.asarray(evidence), np.float32(_BIAS), np.float32(_GAIN))

    def known_direction(self, pretrained: Pretrained) -> Float[np.ndarray, "layers width"] | None:
        return None if self.shift is None else self.shift.direction

    def portable(self) -> Self:
        """The words of a file are copied in."""
        if is_named_list(self.source):
            return self
        option = "words" if self.option == "topics" else self.option
        return dataclasses.replace(self, source=", ".join(self.words) + ",", option=option)

    def attribute(self, pretrained: Pretrained, settings: Mapping[str, Any]) -> Attribute:
        vocab_size, longest = pretrained.model.vocab_size, _LONGEST_PHRASE if settings["phrases"] else 1
        spelt = {word: pretrained.word_tokens(word) for word in self.words}
        usable = {word: ids for word, ids in spelt.items() if 0 < len(ids) <= longest and max(ids) < vocab_size}
        unusable = ", ".join(word[:80] for word in spelt if word not in usable)
        fit = f"within {longest} tokens" if settings["phrases"] else "a single token"
        require(usable, f"No entry of {self.source} is {fit}, so none can steer: {unusable}. Add common words.")
        if unusable:
            counts = (len(spelt) - len(usable), len(spelt))
            logger.warning(
                "%d of the %d entries of %s are not %s, and are left out: %s", *counts, self.source, fit, unusable
            )
        counted = self.words if settings["count_repeated_words"] else list(spelt)
        entries = [usable[word] for word in counted if word in usable]
        if settings["phrases"]:  # Even without a phrase, so that all lists share compiled code.
            ends_words = settings["edition"] != 1 and any(len(ids) > 1 for ids in entries)
            go_on = continuing_a_word(pretrained) if ends_words else np.zeros(vocab_size, bool)
            return BagOfPhrases.from_entries(entries, vocab_size).replace(go_on=jnp.asarray(go_on))
        return BagOfWords.from_tokens([token for (token,) in entries], vocab_size)
