"""The folder of a MaskGAN run, which holds all that is needed to resume it or to use it."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_bytes, read_text
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.settings import before_ratiogan
from jaxctrl.training.folder import TrainingFolder

FORMAT = 4


@dataclasses.dataclass
class CorpusNote:
    layout: str
    digest: str


@dataclasses.dataclass
class Manifest:
    """`own` describes each stage's user objects, and `own_code` has a hash of the code of each."""

    settings: dict[str, Any]
    corpus: CorpusNote
    vocabulary: Subwords | Vocabulary
    format: int
    preset: str | None = None
    own: dict[str, str] = dataclasses.field(default_factory=dict)
    own_code: dict[str, str] = dataclasses.field(default_factory=dict)


class RunFolder(TrainingFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "run.json", FORMAT)

    def read_manifest(self) -> Manifest:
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

    def write_arrays(self, name: str, **arrays: Any) -> None:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        write_atomically(self.path / f"{name}.npz", buffer.getvalue())

    def read_arrays(self, name: str, *keys: str) -> list[np.ndarray]:
        data = read_bytes(path := self.path / f"{name}.npz")
        try:
            arrays = np.load(io.BytesIO(data))
            return [arrays[key] for key in keys]
        except Exception:  # NumPy passes on the errors of zipfile and zlib.
            raise JaxctrlError(f"{path} is damaged. Run the training command again to rewrite it.") from None
