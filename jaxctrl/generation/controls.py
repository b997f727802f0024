"""Control files: what to steer towards and how strongly, as `jaxctrl tune` found it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import require
from jaxctrl.support.atomic import write_atomically
from jaxctrl.support.text import read_json

FORMAT = 1
TARGET_OPTIONS = ("topics", "words", "heads", "avoid")
_RELATIVE = "./"


class Control(NamedTuple):
    """`targets` and `settings` are options of `generate`. A head's file is given by its absolute path."""

    model: str
    fingerprint: str
    targets: dict[str, list[str]]
    settings: dict[str, Any]


def write_control(path: Path, control: Control) -> None:
    """Stores paths from the control's own folder, so that it can move together with its heads."""

    def relative(spec: str) -> str:
        return _RELATIVE + os.path.relpath(spec, path.absolute().parent) if Path(spec).is_absolute() else spec

    stored = {"jaxctrl_control": FORMAT} | _with_paths(control, relative)._asdict()
    write_atomically(path, json.dumps(stored, indent=1).encode() + b"\n")


def read_control(path: Path) -> Control:
    stored = read_json(path)
    damaged = f"{path} is damaged, or is not a control file. Copy it again, or make one with `jaxctrl tune`."
    require(isinstance(stored, dict) and "jaxctrl_control" in stored, damaged)
    version = stored["jaxctrl_control"]
    require(version == FORMAT, f"{path} has format {version}. Upgrade jaxctrl to read it.")
    control = Control(*map(stored.get, Control._fields))
    require(
        [type(part) for part in control] == [str, str, dict, dict]
        and all(
            name in TARGET_OPTIONS and isinstance(specs, list) and all(isinstance(spec, str) for spec in specs)
            for name, specs in control.targets.items()
        ),
        damaged,
    )
    return _with_paths(control, lambda spec: str(path.parent / spec) if spec.startswith(_RELATIVE) else spec)


def _with_paths(control: Control, change: Callable[[str], str]) -> Control:
    targets = {
        name: [change(spec) if name in ("heads", "avoid") and ":" in spec else spec for spec in specs]
        for name, specs in control.targets.items()
    }
    return control._replace(targets=targets)
