"""An instruction's vector as a target."""

import dataclasses
import logging
from pathlib import Path
from typing import Self

from jaxctrl.errors import require
from jaxctrl.targets.contract import Direction, Reader, Target, split_weight
from jaxctrl.targets.signals import Signal
from jaxctrl.targets.vectors.file import Distilled, read_vector

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class StoredVector(Target):
    """An instruction's vector, which the method `vector` adds as it is. It scores nothing."""

    stored: Distilled

    @classmethod
    def parse(cls, typed: str, prefer_paper: bool = False) -> Self:
        """Reads `FILE[@WEIGHT]`."""
        source, weight = split_weight(typed)
        return cls(source, read_vector(source), option="vectors", weight=weight)

    @property
    def signals(self) -> Signal:
        return Signal.DIRECTION

    @property
    def model(self) -> str:
        return self.stored.about.model

    def _fit(self, reader: Reader) -> Self:
        pretrained = reader.pretrained
        require(
            self.stored.direction.shape == (pretrained.model.depth, pretrained.model.width),
            f"{self.source} was made for {self.model}, and {pretrained.name} has other sizes. "
            f"Make a vector for it with `jaxctrl vector train --model {pretrained.name}`.",
        )
        if not pretrained.has_fingerprint(self.stored.about.fingerprint):
            logger.warning("%s was made for %s, and %s has other weights.", self.source, self.model, pretrained.title)
        return self

    def direction(self, reader: Reader) -> Direction:
        return self.stored.direction

    def contents(self) -> object:
        return self.stored.direction

    def portable(self) -> Self:
        return dataclasses.replace(self, source=str(Path(self.source).absolute()))
