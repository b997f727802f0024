"""A class of a head as a target."""

import dataclasses
import logging
import numbers
from pathlib import Path
from typing import Self, TypeGuard, cast

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.io.sources import split_label
from jaxctrl.settings import check
from jaxctrl.targets import paper
from jaxctrl.targets.contract import Direction, Reader, Target, split_weight
from jaxctrl.targets.directions import FROM_TEXTS, direction_of_loss, in_middle_layers
from jaxctrl.targets.heads.built_in import head_for
from jaxctrl.targets.heads.file import Head
from jaxctrl.targets.heads.loading import check_head, head_names, is_named_head, load_head
from jaxctrl.targets.signals import Signal

logger = logging.getLogger(__name__)

HeadLike = str | Path | Head | tuple[Head, str | int] | tuple[Head, str | int, float]
"""`NAME|FILE:CLASS[@WEIGHT]`; or a loaded head, with its class and its weight if need be."""


def is_loaded_head(given: object) -> TypeGuard[Head | tuple[Head, str | int] | tuple[Head, str | int, float]]:
    """Tells whether an option's value is one loaded head, perhaps with its class and its weight."""
    match given:
        case Head() | (Head(), str() | int()) | (Head(), str() | int(), numbers.Real()):
            return True
    return False


@dataclasses.dataclass(frozen=True, eq=False)
class HeadClass(Target):
    """One class of a head. A head that ships `has_versions` for several models, unless the user loaded one."""

    score_meaning = "the log of the head's probability for its class"

    head: Head
    label: str
    has_versions: bool = False

    @classmethod
    def parse(cls, given: HeadLike, prefer_paper: bool = False) -> Self:
        """Reads `NAME|FILE:CLASS[@WEIGHT]`, or takes a loaded head."""
        if is_loaded_head(given):
            return cls.of(given) if isinstance(given, Head) else cls.of(*given)
        rest, weight = split_weight(cast(str, given))
        source, label = split_label(rest)
        head = load_head(paper.PREFIX + source if prefer_paper and source in paper.HEADS else source)
        require(
            label and head.class_index(label) is not None,
            f"{head.source} has no class {label or ''!r}. Write {source}:CLASS with one of: {', '.join(head.classes)}.",
        )
        return dataclasses.replace(cls.of(head, label, weight), has_versions=head.source in head_names())

    @classmethod
    def of(cls, head: Head, label: str | int | None = None, weight: float = 1.0) -> Self:
        """Makes the target for a class: by default the head's default class, or else its last."""
        check("weight", weight, float, gt=0)
        if label is None:
            label = head.classes[-1 if head.default_class is None else head.default_class]
            choices = ", ".join(head.classes)
            logger.warning("Steering %s to %r. For another class, give (head, CLASS): %s.", head.source, label, choices)
        head.attribute(label)
        return cls(f"{head.source}:{label}", head, str(label), option="heads", weight=float(weight))

    @property
    def signals(self) -> Signal:
        return Signal.LOSS | Signal.DIRECTION | Signal.SCORE

    @property
    def model(self) -> str | None:
        return self.head.model

    def _fit(self, reader: Reader) -> Self:
        head = head_for(self.head.source, reader.pretrained) if self.has_versions else self.head
        check_head(head, reader.pretrained)
        return dataclasses.replace(self, head=head)

    def attribute(self, reader: Reader) -> Attribute:
        return self.head.attribute(self.label)

    def direction(self, reader: Reader) -> Direction:
        """Takes the difference of means that `head train` stored, or else follows the gradient."""
        model = reader.pretrained.model
        stored = self.head.directions
        if stored is None or stored.shape[1:] != (model.depth, model.width):
            return direction_of_loss(self.attribute(reader), reader.pretrained)
        return in_middle_layers(stored[self.head.class_index(self.label)], FROM_TEXTS)

    def contents(self) -> object:
        head = self.head
        arrays = (head.weight, head.bias, head.directions)
        return head.source if self.has_versions else arrays, head.class_index(self.label)

    def portable(self) -> Self:
        if is_named_head(self.head.source):
            return self
        return dataclasses.replace(self, source=f"{Path(self.head.source).absolute()}:{self.label}")
