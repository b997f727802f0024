"""The types of the options that take objects.

The commands read the options before JAX is imported, so only a type checker sees these types. Each option's own reader
checks it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

PresetName = Literal["paper-topic", "paper-sentiment", "paper-detox", "paper-ctrl"]

if TYPE_CHECKING:
    from jaxctrl.core.attributes.contract import Attribute
    from jaxctrl.core.methods.by_function import ProposalFn
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.models.loading import ModelLike
    from jaxctrl.requests.methods.contract import MethodKind
    from jaxctrl.targets.heads.target import HeadLike
    from jaxctrl.targets.scorers import ScorerLike

    Location: TypeAlias = str | Path | None
    Locations: TypeAlias = str | Path | Sequence[str | Path]
    Texts: TypeAlias = str | Sequence[str] | None
    AnyModel: TypeAlias = ModelLike | None
    AnyMethod: TypeAlias = str | Method | ProposalFn | MethodKind | None
    Heads: TypeAlias = HeadLike | Sequence[HeadLike]
    Attributes: TypeAlias = Attribute | Sequence[Attribute]
    Avoided: TypeAlias = HeadLike | Attribute | Sequence[HeadLike | Attribute]
    Scorers: TypeAlias = ScorerLike | Sequence[ScorerLike]
    AnySchema: TypeAlias = str | Path | Mapping[str, object] | type | None
    Tools: TypeAlias = str | Path | Sequence[Mapping[str, object]] | None
    Biases: TypeAlias = Mapping[str | int, float] | Mapping[str, float] | Sequence[str] | str
    ClassLabel: TypeAlias = int | str
    Nats: TypeAlias = float | Literal["none"] | None
else:
    Location = Locations = Texts = AnyModel = AnyMethod = Heads = Attributes = Avoided = Scorers = object
    AnySchema = Tools = Biases = ClassLabel = object
    Nats = float | None
