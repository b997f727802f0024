"""An adapter whose likes or dislikes guide another model, as in DExperts (Liu et al. 2021)."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self, cast

from jaxctrl.errors import require
from jaxctrl.models.adapters import adapted, base_model, without_adapter
from jaxctrl.models.loading import load_model
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Reader, Target


@dataclasses.dataclass(frozen=True, eq=False)
class Expert(Target):
    """Once it is fitted, it has `loaded` its model, which shares the steered model's weights where it can."""

    loaded: Pretrained | None = None

    @classmethod
    def parse(cls, folder: Any, option: str, avoided: bool) -> Self:
        require(
            isinstance(folder, str | Path) and str(folder), f"{option} must be an adapter's folder, not {folder!r:.60}."
        )
        return cls(os.fspath(folder), option=option, avoided=avoided, reweighs=True)

    @property
    def model(self) -> str:
        return base_model(self.source)

    def fitted(self, reader: Reader, other: Pretrained | None = None) -> Self:
        """It may share the weights of the `other` expert too."""
        steered = reader.pretrained
        at_hand = (each for each in (steered, other) if each and each.backend != "transformers")
        base = next((each for each in at_hand if Path(each.name).absolute() == Path(self.model).absolute()), None)
        base = base or load_model(self.model, dtype=steered.dtype or "float32")
        require(
            base.vocabulary_hash == steered.vocabulary_hash,
            f"The experts are adapters of {self.model}, and {steered.name} has other tokens. Choose another model.",
        )
        return dataclasses.replace(self, loaded=adapted(without_adapter(base), self.source))

    def guide(self, reader: Reader) -> None:
        return None

    def contents(self) -> str:
        return cast(Pretrained, self.loaded).fingerprint

    def portable(self) -> Self:
        return dataclasses.replace(self, source=str(Path(self.source).absolute()))
