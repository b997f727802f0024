"""What the folders of all kinds of training have: a manifest, a lock, metrics and their curves."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.io import json_lines
from jaxctrl.io.atomic import PARTIAL, write_atomically
from jaxctrl.io.lock import exclusive
from jaxctrl.runtime import devices
from jaxctrl.settings import Values
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.curves import plot_curves


class TrainingFolder:
    """A run's manifest, checkpoints and metrics."""

    def __init__(self, path: Path, manifest: str, newest_format: int) -> None:
        self.path = path
        self.lock = path / ".lock"
        self.manifest = path / manifest
        self._format = newest_format
        self._metrics = path / "metrics.jsonl"

    def checkpoints(self, stage: str) -> Checkpoints:
        """Returns a stage's checkpoints."""
        return Checkpoints(self.path / "checkpoints" / stage)

    def is_begun(self) -> bool:
        """Refuses a folder that holds anything but a run."""
        if self.manifest.exists():
            return True
        require(self.path.is_dir() or not self.path.exists(), f"{self.path} is a file. Give a folder as --out.")
        names = {path.name for path in self.path.glob("*")} - {self.lock.name, self.manifest.name + PARTIAL}
        require(not names, f"{self.path} holds other files. Give a new or empty folder as --out.")
        return False

    def has_checkpoints(self) -> bool:
        """Tells whether any stage has one."""
        return any(self.checkpoints(stage).latest() is not None for stage in self._stages())

    @contextlib.contextmanager
    def claimed(self, prepare: Callable[[], None]) -> Iterator[None]:
        """Takes the lock, prepares the folder, and clears away what a killed run left, in the first process."""
        with contextlib.ExitStack() as stack:
            devices.wait_for_all()
            if devices.is_leader():
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(exclusive(self.lock, self.path))
                self.cut_metrics()
                for stage in self._stages():
                    self.checkpoints(stage).prune()
                prepare()
            devices.wait_for_all()
            yield

    def _stages(self) -> list[str]:
        return [path.name for path in self.path.glob("checkpoints/*")]

    def write_manifest(self, manifest: Mapping[str, object]) -> None:
        """Writes the manifest, with its format."""
        text = json.dumps({"format": self._format, **manifest}, indent=1, ensure_ascii=False)
        write_atomically(self.manifest, text.encode())

    def append_metrics(self, record: Mapping[str, object]) -> None:
        """Adds a line. Call it before saving the checkpoint: a line without one is cut on resuming."""
        json_lines.append(self._metrics, record)
        if record["step"]:
            plot_curves(self.read_metrics(), self.path / "curves.png")

    def read_metrics(self) -> list[Values]:
        """Returns the lines of metrics."""
        return list(json_lines.recover(self._metrics))

    def cut_metrics(self) -> None:
        """Drops what was logged after each stage's latest checkpoint, since those steps will be run again."""
        records = self.read_metrics()
        saved = {stage: self.checkpoints(stage).latest() for stage in {record["stage"] for record in records}}
        kept = [record for record in records if (step := saved[record["stage"]]) is not None and record["step"] <= step]
        if kept != records:
            self.write_metrics(kept)

    def write_metrics(self, records: list[Values]) -> None:
        """Replaces them."""
        write_atomically(self._metrics, "".join(map(json_lines.line_of, records)).encode())
