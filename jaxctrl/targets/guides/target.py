"""A label of a guide as a target."""

import dataclasses
import logging
import re
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.value_guide import ValueGuide
from jaxctrl.io.sources import split_label
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Direction, Reader, Target, split_weight
from jaxctrl.targets.directions import FROM_TEXTS, in_middle_layers
from jaxctrl.targets.guides.file import Guide, Value, for_tokens_of, guide_names, load_guide, value_for
from jaxctrl.targets.signals import Signal

logger = logging.getLogger(__name__)

_TELLING_WORDS = 64
_COMMON_TOKENS = 12_500
_DIRECTION_BESIDE_A_VALUE = 0.45


@dataclasses.dataclass(frozen=True, eq=False)
class GuideLabel(Target):
    """One label of a guide. Once it is fitted, it has the guide's `value` for that model, if there is one."""

    score_meaning = "the log of the guide's probability for its label"

    stored: Guide
    label: str | None
    value: Value | None = None

    @classmethod
    def parse(cls, typed: str) -> Self:
        """Reads `NAME|FILE[:LABEL][@WEIGHT]`."""
        rest, weight = split_weight(typed)
        source, label = split_label(rest)
        stored = load_guide(source)
        stored.index(label)
        return cls(rest, stored, label, option="guides", weight=weight)

    @property
    def signals(self) -> Signal:
        direction = Signal.DIRECTION if self.stored.values else Signal.MINOR_DIRECTION
        return Signal.WEIGHTS | direction | Signal.SCORE

    @property
    def is_lexical(self) -> bool:
        return True

    @property
    def reads_hidden_states(self) -> bool:
        return self.value is not None

    @property
    def model(self) -> str:
        return self.stored.model

    def _fit(self, reader: Reader) -> Self:
        pretrained = reader.pretrained
        stored = for_tokens_of(pretrained, self.stored)
        value = value_for(stored, pretrained, reader.is_chat)
        if stored.values and value is None:
            logger.info(
                "%s goes by words alone here. To learn a guide that reads this model's text, run "
                "`jaxctrl guide train LABELLED --model %s --out FILE`.",
                self.stored.source,
                pretrained.name,
            )
        return dataclasses.replace(self, stored=stored, value=value)

    def attribute(self, reader: Reader) -> TokenGuide | ValueGuide:
        if self.value is None:
            return self.stored.attribute(self.label)
        return self.value.attribute(self.stored.index(self.label))

    def token_weights(self, reader: Reader) -> TokenGuide | ValueGuide:
        return self.attribute(reader)

    def direction(self, reader: Reader) -> Direction:
        """Takes the vector that was learnt for this model, or else finds one from the most telling words."""
        if self.value is not None and self.value.direction is not None:
            return self.value.direction[self.stored.index(self.label)]
        pretrained = reader.pretrained
        evidence = self.stored.evidence[self.stored.index(self.label)]
        if evidence.min() >= 0:  # With no word against the label, there is no other side to point from.
            return np.zeros((pretrained.model.depth, pretrained.model.width), np.float32)
        wanted = telling_words(pretrained, evidence)
        unwanted = telling_words(pretrained, -evidence)
        direction = priming.shift_by_words(pretrained, wanted, unwanted).direction
        if self.value is not None:
            direction = direction * _DIRECTION_BESIDE_A_VALUE
        return in_middle_layers(direction, FROM_TEXTS)

    def contents(self) -> object:
        if self.stored.source in guide_names():
            return self.source.lower()
        guide = self.stored.attribute(self.label)
        words = (guide.evidence, guide.bias, guide.gain)
        if self.value is None:
            return words
        index = self.stored.index(self.label)
        vector = () if self.value.direction is None else (self.value.direction[index],)
        return (*words, self.value.attribute(index), *vector)

    def portable(self) -> Self:
        if self.stored.source in guide_names():
            return self
        return dataclasses.replace(self, source=f"{Path(self.stored.source).absolute()}:{self.label or 0}")


def telling_words(pretrained: Pretrained, evidence: Float[np.ndarray, "vocab"]) -> list[str]:
    """Returns the common words with the most evidence. Byte-pair vocabularies are in order of frequency."""
    order = np.argsort(-evidence[:_COMMON_TOKENS], kind="stable")
    leading = [pretrained.decode([token]) for token in order[: len(order) // 10].tolist()]
    words = [text[1:] for text in leading if re.fullmatch(r" \w+", text)]
    return (words or leading)[:_TELLING_WORDS]
