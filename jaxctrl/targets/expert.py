"""An adapter whose likes or dislikes guide another model, as in DExperts (Liu et al. 2021)."""

import dataclasses
import os
import weakref
from pathlib import Path
from typing import Self

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import from_anywhere, modified_at
from jaxctrl.models.adapters import adapted, base_model
from jaxctrl.models.loading import load_model
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Reader, SecondReading, Target
from jaxctrl.targets.signals import Signal

_bases_in_use = weakref.WeakValueDictionary[tuple[str, int, str], Pretrained]()
"""So that an expert and an anti-expert share their model's weights."""


@dataclasses.dataclass(frozen=True, eq=False)
class Expert(Target):
    """An adapter that reads each sample too. Once it is fitted, it has `loaded` its model."""

    loaded: Pretrained | None = None

    @classmethod
    def parse(cls, folder: object, option: str, avoided: bool) -> Self:
        """Reads the option `expert` or `anti_expert`."""
        if not (isinstance(folder, str | Path) and str(folder)):
            raise JaxctrlError(f"{option} must be an adapter's folder, not {folder!r:.60}.")
        return cls(os.fspath(folder), option=option, avoided=avoided)

    @property
    def signals(self) -> Signal:
        return Signal.CONTRAST

    @property
    def model(self) -> str:
        return base_model(self.source)

    @property
    def reading(self) -> SecondReading:
        return SecondReading(expert=self.loaded)

    def _fit(self, reader: Reader) -> Self:
        steered = reader.pretrained
        base = self._base_beside(steered)
        require(
            base.vocabulary_hash == steered.vocabulary_hash,
            f"The experts are adapters of {self.model}, and {steered.name} has other tokens. Choose another model.",
        )
        return dataclasses.replace(self, loaded=adapted(base, self.source))

    def _base_beside(self, steered: Pretrained) -> Pretrained:
        """Returns the expert's model, which is the steered one where it can be."""
        name = self.model
        if steered.backend != "transformers" and Path(steered.name).absolute() == Path(name).absolute():
            return steered
        dtype = steered.dtype or "float32"
        key = (name, modified_at(name), dtype)
        return _bases_in_use.get(key) or _bases_in_use.setdefault(key, load_model(name, dtype=dtype))

    def contents(self) -> object:
        return self.loaded and self.loaded.fingerprint

    def portable(self) -> Self:
        return dataclasses.replace(self, source=from_anywhere(self.source))
