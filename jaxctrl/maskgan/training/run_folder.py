"""The folder of a MaskGAN run, which holds all that is needed to resume it or to use it."""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.support import json_lines
from jaxctrl.support.atomic import PARTIAL, write_atomically
from jaxctrl.support.checkpoints import Checkpoints
from jaxctrl.support.stored import parse_versioned
from jaxctrl.support.text import read_bytes, read_text

FORMAT = 1


@dataclasses.dataclass
class _CorpusNote:
    layout: str
    digest: str


@dataclasses.dataclass
class Manifest:
    settings: dict[str, Any]
    corpus: _CorpusNote
    vocabulary: Vocabulary


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / ".lock"
        self.curves = path / "curves.png"
        self._manifest = path / "run.json"
        self._validation = path / "validation.npz"
        self._metrics = path / "metrics.jsonl"

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage)

    def is_begun(self) -> bool:
        """Refuses a folder that holds anything but a run."""
        if self._manifest.exists():
            return True
        require(self.path.is_dir() or not self.path.exists(), f"{self.path} is a file. Give a folder as --out.")
        names = {path.name for path in self.path.glob("*")} - {self.lock.name, self._manifest.name + PARTIAL}
        require(not names, f"{self.path} holds other files. Give a new or empty folder as --out.")
        return False

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_atomically(
            self._manifest, json.dumps({"format": FORMAT, **manifest}, indent=1, ensure_ascii=False).encode()
        )

    def read_manifest(self) -> Manifest:
        require(self._manifest.exists(), f"{self.path} is not a MaskGAN run. Make one with `jaxctrl maskgan train`.")
        text, damaged = read_text(self._manifest), f"{self._manifest} is damaged. Restore it from a copy."
        return parse_versioned(Manifest, text, damaged, source=self.path, field="format", newest=FORMAT)

    def write_validation(self, tokens: np.ndarray, labels: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, tokens=tokens, labels=labels)
        write_atomically(self._validation, buffer.getvalue())

    def read_validation(self) -> tuple[np.ndarray, np.ndarray]:
        data = read_bytes(self._validation)
        try:
            arrays = np.load(io.BytesIO(data))
            return arrays["tokens"], arrays["labels"]
        except Exception:  # NumPy passes on the errors of zipfile and zlib.
            raise JaxctrlError(
                f"{self._validation} is damaged. Run the training command again to rewrite it."
            ) from None

    def append_metrics(self, record: dict[str, Any]) -> None:
        json_lines.append(self._metrics, record)

    def read_metrics(self) -> list[dict[str, Any]]:
        return list(json_lines.recover(self._metrics))

    def cut_metrics(self) -> None:
        """Drops what was logged after each stage's latest checkpoint, since those steps will be run again."""
        records = self.read_metrics()
        saved = {stage: self.checkpoints(stage).latest() for stage in {record["stage"] for record in records}}
        kept = [record for record in records if (step := saved[record["stage"]]) is not None and record["step"] <= step]
        write_atomically(self._metrics, "".join(map(json_lines.line_of, kept)).encode())
