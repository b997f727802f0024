"""Control files: what to steer towards and how strongly, as `jaxctrl tune` found it."""

import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from jaxctrl.errors import require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.sources import listed
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.requests.options import CheckedOptions
from jaxctrl.settings import Values
from jaxctrl.targets.kinds import KINDS, listed_targets, with_heads_named
from jaxctrl.targets.text_scorer import FUNCTION

FORMAT = 3
_FOLDERS = ("adapter", "expert", "anti_expert")

_NAME_FILES = ("heads", "guides", "avoid", "vectors", "scorer")
_RELATIVE = "./"


@dataclasses.dataclass(frozen=True)
class Control:
    """The targets and settings that `tune` chose, as options of `generate`, and the model that it tried them on."""

    model: str
    fingerprint: str
    targets: dict[str, list[str]]
    settings: Values

    def beneath(self, typed: CheckedOptions) -> Values:
        """Returns its options under those that were typed, which override its settings and add to its targets."""
        given = {name: value for name, value in typed.given().items() if name != "method" or value is not None}
        targets = dict(self.targets)
        passed = [type(each).__name__ for each in (*listed(typed.attributes), *listed(typed.avoid))]
        missing = [name for name in targets.pop("attributes", []) if name not in passed]
        method = self.settings.get("method")
        if "method" not in given and method not in (*METHODS, None):
            missing.append(str(method))
        require(
            not missing,
            f"{typed.control} was tuned with objects that no file can hold: {', '.join(missing)}. "
            "Pass them again from Python, as attributes= or method=.",
        )
        if typed.scorer:
            targets["scorer"] = [text for text in targets.get("scorer", []) if not text.startswith(FUNCTION)]
        joined = {option: [*texts, *listed_targets(given.get(option))] for option, texts in targets.items()}
        return self.settings | given | joined | {"model": typed.model or self.model}

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """Applies a change to whatever may be a path."""
        targets = dict(self.targets)
        for option in targets.keys() & set(_NAME_FILES):
            targets[option] = [text if text.endswith(",") else change(text) for text in targets[option]]
        folders = {name: change(self.settings[name]) for name in _FOLDERS if isinstance(self.settings.get(name), str)}
        return dataclasses.replace(self, targets=targets, settings=self.settings | folders)


def write_control(path: Path, control: Control) -> None:
    """Stores paths from the control's own folder, so that it can move together with its heads and adapters."""

    def relative(typed: str) -> str:
        return _RELATIVE + os.path.relpath(typed, path.absolute().parent) if Path(typed).is_absolute() else typed

    stored = {"jaxctrl_control": FORMAT} | dataclasses.asdict(control.with_paths(relative))
    write_atomically(path, json.dumps(stored, indent=1).encode() + b"\n")


def read_control(path: Path) -> Control:
    """Reads a control of any format."""
    damaged = f"{path} is damaged, or is not a control file. Copy it again, or make one with `jaxctrl tune`."
    text = read_text(path)
    control = parse_versioned(Control, text, damaged, source=path, field="jaxctrl_control", newest=FORMAT)
    require(control.targets.keys() <= KINDS.keys(), damaged)
    if json.loads(text)["jaxctrl_control"] < 3:
        control.settings.pop("edition", None)
        if "avoid" in control.targets:
            control.targets["avoid"] = with_heads_named(control.targets["avoid"])
    return control.with_paths(lambda typed: str(path.parent / typed) if typed.startswith(_RELATIVE) else typed)
