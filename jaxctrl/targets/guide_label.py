"""A label of a guide as a target."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support.sources import exists
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Target, split_weight
from jaxctrl.targets.guide_file import Guide, guide_names, load_guide

_TELLING_WORDS, _COMMON_TOKENS = 64, 12_500


@dataclasses.dataclass(frozen=True, eq=False)
class GuideLabel(Target):
    stored: Guide
    label: str | None

    @classmethod
    def parse(cls, spec: str) -> Self:
        """Reads `NAME|FILE[:LABEL][@WEIGHT]`."""
        rest, weight = split_weight(spec)
        source, _, label = (rest, "", None) if ":" not in rest or exists(rest) else rest.rpartition(":")
        stored = load_guide(source)
        stored.attribute(label)
        return cls(rest, stored, label, option="guides", weight=weight, is_guide=True)

    @property
    def is_lexical(self) -> bool:
        return True

    @property
    def model(self) -> str:
        return self.stored.model

    def attribute(self, pretrained: Pretrained, settings: Mapping[str, Any]) -> TokenGuide:
        require(
            self.stored.vocabulary == pretrained.vocabulary_hash
            and self.stored.evidence.shape[1] == pretrained.model.vocab_size,
            f"{self.stored.source} was made for the tokens of {self.stored.model}, and {pretrained.name} has others. "
            f"Make a guide for it with `jaxctrl guide train --model {pretrained.name}`, or use --like.",
        )
        return self.guide()

    def guide(self) -> TokenGuide:
        return self.stored.attribute(self.label)

    def known_direction(self, pretrained: Pretrained) -> Float[np.ndarray, "layers width"]:
        evidence = np.asarray(self.guide().evidence)
        return priming.shift_by_words(
            pretrained, *(telling_words(pretrained, sign * evidence) for sign in (1, -1))
        ).direction

    def portable(self) -> Self:
        if self.stored.source in guide_names():
            return self
        return dataclasses.replace(self, source=f"{Path(self.stored.source).absolute()}:{self.label or 0}")


def telling_words(pretrained: Pretrained, evidence: Float[np.ndarray, "vocab"]) -> list[str]:
    """The common words with the most evidence, in order. Byte-pair vocabularies are in order of frequency."""
    order = np.argsort(-evidence[:_COMMON_TOKENS], kind="stable")
    leading = [pretrained.decode([token]) for token in order[: len(order) // 10].tolist()]
    words = [text[1:] for text in leading if re.fullmatch(r" \w+", text)]
    return (words or leading)[:_TELLING_WORDS]
