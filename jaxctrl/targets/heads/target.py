"""A class of a head as a target."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.io.sources import split_label
from jaxctrl.settings import check
from jaxctrl.targets import paper
from jaxctrl.targets.contract import Reader, Target, split_weight
from jaxctrl.targets.heads.built_in import head_for
from jaxctrl.targets.heads.file import Head
from jaxctrl.targets.heads.loading import check_head, head_names, is_named_head, load_head

logger = logging.getLogger(__name__)

HeadLike = str | Path | Head | tuple[Head, str | int] | tuple[Head, str | int, float]
"""`NAME|FILE:CLASS[@WEIGHT]`; or a loaded head, with its class and its weight if need be."""


def is_loaded_head(given: Any) -> bool:
    match given:
        case Head() | (Head(), str() | int()) | (Head(), str() | int(), float() | int()):
            return True
    return False


@dataclasses.dataclass(frozen=True, eq=False)
class HeadClass(Target):
    """A head that ships with jaxctrl `has_versions` for several models, unless the user loaded one of them."""

    score_meaning = "the log of the head's probability for its class"

    head: Head
    label: str
    has_versions: bool = False

    @classmethod
    def parse(cls, spec: Any, prefer_paper: bool = False) -> Self:
        if is_loaded_head(spec):
            return cls.of(spec) if isinstance(spec, Head) else cls.of(*spec)
        rest, weight = split_weight(spec)
        source, label = split_label(rest)
        head = load_head(paper.PREFIX + source if prefer_paper and source in paper.HEADS else source)
        require(
            label and head.class_index(label) is not None,
            f"{head.source} has no class {label or ''!r}. Write {source}:CLASS with one of: {', '.join(head.classes)}.",
        )
        return dataclasses.replace(cls.of(head, label, weight), has_versions=head.source in head_names())

    @classmethod
    def of(cls, head: Head, label: str | int | None = None, weight: float = 1.0) -> Self:
        """Without a label, it takes the head's default class, or else its last."""
        check("weight", weight, float, gt=0)
        if label is None:
            label = head.classes[-1 if head.default_class is None else head.default_class]
            choices = ", ".join(head.classes)
            logger.warning("Steering %s to %r. For another class, give (head, CLASS): %s.", head.source, label, choices)
        head.attribute(label)
        return cls(f"{head.source}:{label}", head, str(label), option="heads", weight=float(weight))

    @property
    def model(self) -> str | None:
        return self.head.model

    def fitted(self, reader: Reader) -> Self:
        head = head_for(self.head.source, reader.pretrained) if self.has_versions else self.head
        check_head(head, reader.pretrained)
        return dataclasses.replace(self, head=head)

    def attribute(self, reader: Reader) -> Attribute:
        return self.head.attribute(self.label)

    def direction(self, reader: Reader) -> Float[np.ndarray, "layers width"] | None:
        return None if self.head.directions is None else self.head.directions[self.head.class_index(self.label)]

    def contents(self) -> Any:
        head = self.head
        arrays = (head.weight, head.bias, head.directions)
        return head.source if self.has_versions else arrays, head.class_index(self.label)

    def portable(self) -> Self:
        if is_named_head(self.head.source):
            return self
        return dataclasses.replace(self, source=f"{Path(self.head.source).absolute()}:{self.label}")
