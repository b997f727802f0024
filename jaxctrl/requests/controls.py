"""Control files: what to steer towards and how strongly, as `jaxctrl tune` found it."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from jaxctrl.errors import require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.sources import listed
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.targets.kinds import KINDS, listed_targets
from jaxctrl.targets.text_scorer import FUNCTION

FORMAT = 2
_FOLDERS = ("adapter", "expert", "anti_expert")
_RELATIVE = "./"


@dataclasses.dataclass(frozen=True)
class Control:
    """`targets` and `settings` are options of `generate`. A head's file is given by its absolute path."""

    model: str
    fingerprint: str
    targets: dict[str, list[str]]
    settings: dict[str, Any]

    def beneath(self, given: Mapping[str, Any], path: Any) -> dict[str, Any]:
        """Options that are given override the control's settings, and add to its targets."""
        targets = dict(self.targets)
        passed = [type(each).__name__ for name in ("attributes", "avoid") for each in listed(given.get(name, ()))]
        missing = [name for name in targets.pop("attributes", []) if name not in passed]
        if given.get("scorer"):
            targets["scorer"] = [spec for spec in targets.get("scorer", []) if not spec.startswith(FUNCTION)]
        if "method" not in given and (method := str(self.settings.get("method"))) not in (*METHODS, "None"):
            missing.append(method)
        require(
            not missing,
            f"{path} was tuned with objects that no file can hold: {', '.join(missing)}. "
            "Pass them again from Python, as attributes= or method=.",
        )
        joined = {option: specs + listed_targets(given.get(option)) for option, specs in targets.items()}
        return self.settings | dict(given) | joined | {"model": given.get("model") or self.model}

    def with_paths(self, change: Callable[[str], str]) -> Self:
        targets = {
            name: [
                change(spec)
                if name in ("heads", "guides", "avoid", "vectors", "scorer") and not spec.endswith(",")
                else spec
                for spec in specs
            ]
            for name, specs in self.targets.items()
        }
        folders = {name: change(self.settings[name]) for name in _FOLDERS if isinstance(self.settings.get(name), str)}
        return dataclasses.replace(self, targets=targets, settings=self.settings | folders)


def write_control(path: Path, control: Control) -> None:
    """Stores paths from the control's own folder, so that it can move together with its heads and adapters."""

    def relative(spec: str) -> str:
        return _RELATIVE + os.path.relpath(spec, path.absolute().parent) if Path(spec).is_absolute() else spec

    stored = {"jaxctrl_control": FORMAT} | dataclasses.asdict(control.with_paths(relative))
    write_atomically(path, json.dumps(stored, indent=1).encode() + b"\n")


def read_control(path: Path) -> Control:
    damaged = f"{path} is damaged, or is not a control file. Copy it again, or make one with `jaxctrl tune`."
    control = parse_versioned(Control, read_text(path), damaged, source=path, field="jaxctrl_control", newest=FORMAT)
    require(control.targets.keys() <= KINDS.keys(), damaged)
    control.settings.pop("edition", None)
    return control.with_paths(lambda spec: str(path.parent / spec) if spec.startswith(_RELATIVE) else spec)
