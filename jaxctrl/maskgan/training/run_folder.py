"""The folder of a MaskGAN run, which holds all that is needed to resume it or to use it."""

import dataclasses
import io
from pathlib import Path
from typing import cast

import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_bytes, read_text
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.settings import before_ratiogan
from jaxctrl.settings import Values
from jaxctrl.training.folder import TrainingFolder

FORMAT = 5


@dataclasses.dataclass
class CorpusNote:
    """How a corpus is cut into rows, and a hash of it."""

    layout: str
    digest: str


@dataclasses.dataclass
class Manifest:
    """A run's `run.json`. `own` describes each stage's user objects, and `own_code` hashes their code."""

    settings: Values
    corpus: CorpusNote
    vocabulary: Subwords | Vocabulary
    format: int
    preset: str | None = None
    own: dict[str, str] = dataclasses.field(default_factory=dict)
    own_code: dict[str, str] = dataclasses.field(default_factory=dict)


class RunFolder(TrainingFolder):
    """Reads and writes the files beside the checkpoints."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "run.json", FORMAT)

    def read_manifest(self) -> Manifest:
        """Reads a manifest of any format."""
        require(self.manifest.exists(), f"{self.path} is not a MaskGAN run. Make one with `jaxctrl maskgan train`.")
        text = read_text(self.manifest)
        damaged = f"{self.manifest} is damaged. Restore it from a copy."
        manifest = parse_versioned(Manifest, text, damaged, source=self.path, field="format", newest=FORMAT)
        if manifest.format == 1:  # What was implicit then.
            seqgan = manifest.settings.get("seqgan", {}) | {"centred": False}
            manifest.settings |= {"markers": "paper", "seqgan": seqgan}
        if manifest.format < 4:
            manifest.settings = before_ratiogan(manifest.settings)
        return manifest

    def write_arrays(self, name: str, **arrays: np.ndarray) -> None:
        """Writes arrays as NAME.npz."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **cast(Values, arrays))
        write_atomically(self.path / f"{name}.npz", buffer.getvalue())

    def read_arrays(self, name: str, *keys: str) -> list[np.ndarray]:
        """Reads some arrays of NAME.npz."""
        data = read_bytes(path := self.path / f"{name}.npz")
        try:
            arrays = np.load(io.BytesIO(data))
            return [arrays[key] for key in keys]
        except Exception:  # NumPy passes on the errors of zipfile and zlib.
            raise JaxctrlError(f"{path} is damaged. Run the training command again to rewrite it.") from None
