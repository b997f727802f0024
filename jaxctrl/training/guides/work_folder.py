"""Keeps the texts that the model writes while a guide is learnt, so that a run which is cut short resumes."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import JaxctrlError
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import digest
from jaxctrl.io.resuming import Contents, differences, require_same
from jaxctrl.io.stored import Stored, parse_stored, parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.settings import Values

_FORMAT = 1
_PART_FILES = "rated-*.json"


class WorkFolder(NamedTuple):
    """The folder `OUT.samples`."""

    path: Path

    def kept(
        self,
        kind: type[Stored],
        key: tuple[object, ...],
        work: Callable[[], Stored],
        if_stored: Callable[[], None] | None = None,
    ) -> Stored:
        """Returns what is stored for a key. It calls `work` if there is nothing, and otherwise `if_stored`."""
        path = self.path / _PART_FILES.replace("*", digest(*key).first_part)
        if not path.exists():
            write_atomically(path, json.dumps(work()).encode())
        elif if_stored:
            if_stored()
        return parse_stored(kind, path.read_bytes(), f"{path} is damaged. Repeat the command, to write it again.")


@contextlib.contextmanager
def work_folder(out: Path, description: Values) -> Iterator[WorkFolder]:
    """Opens the folder, unless it was begun with another `description`. Only a run that is cut short leaves it."""
    folder = out.with_name(f"{out.name}.samples")
    manifest = folder / "run.json"

    def remove() -> None:
        for path in (*folder.glob(_PART_FILES), manifest):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()

    if manifest.exists():
        damaged = f"{manifest} is damaged. Delete {folder}, to begin again."
        stored = parse_versioned(Values, read_text(manifest), damaged, source=manifest, field="format", newest=_FORMAT)
        found = differences(stored, description | {"format": _FORMAT})
        require_same(found, f"{folder} was begun with", "Repeat that command, or delete the folder.")
    record = {name: value.digest if isinstance(value, Contents) else value for name, value in description.items()}
    write_atomically(manifest, json.dumps({"format": _FORMAT} | record).encode())
    try:
        yield WorkFolder(folder)
    except JaxctrlError:
        remove()
        raise
    remove()
