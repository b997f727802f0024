"""A file of samples that a killed run can pick up again."""

import contextlib
import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import require
from jaxctrl.generation.trained import FOLDERS
from jaxctrl.support import json_lines

FORMAT = 1


class Written(NamedTuple):
    """What a file holds: its last prompt, the samples of that prompt, and how many lines are failures."""

    last_prompt: int = 0
    last_prompt_lines: int = 0
    lines: int = 0
    failed: int = 0


def first_sample(path: Path) -> dict[str, Any]:
    """Empty unless the file begins with a whole sample."""
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        if path.is_file():
            with path.open("rb") as file:
                record = json.loads(file.readline())
            return record if record["job"] and isinstance(record["settings"], dict) else {}
    return {}


def implied_settings(begun: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """What a command leaves open. The first edition recorded no date, so the file's own stands in."""
    written = datetime.date.fromtimestamp(path.stat().st_mtime).isoformat()
    return {"edition": begun["settings"].get("edition", 1), "date": begun["settings"].get("date", written)}


def with_names_of(begun: Mapping[str, Any], about: Mapping[str, Any]) -> dict[str, Any]:
    """The job's description, with the paths that the file has for its model, adapters, word lists and heads."""
    settings, stored = dict(about["settings"]), begun.get("settings", {})
    for option in ("topics", "heads", "guides", "avoid", "ban"):
        if isinstance(stored.get(option), list) and len(stored[option]) == len(settings.get(option, ())):
            settings[option] = stored[option]
    settings |= {option: stored[option] for option in FOLDERS if option in stored and option in settings}
    return {**about, "settings": settings, "model": begun.get("model", about["model"])}


def repair(path: Path, origin: Mapping[str, Any]) -> Written:
    """Checks that every line belongs to this job, and only then cuts off a torn last one."""
    opening = json.dumps({"format": FORMAT, "job": origin["job"]}).removesuffix("}")
    foreign = (
        f"{_difference(first_sample(path), origin)}. Repeat the command that began the file, or choose another --out."
    )
    written = Written()
    for number, record in enumerate(json_lines.recover(path, opening, foreign), start=1):
        require("prompt_index" in record, f"{path}, line {number} is damaged. Delete it and all after it.")
        prompt, failed = record["prompt_index"], record.get("finish_reason") == "failed"
        earlier = written.last_prompt_lines if prompt == written.last_prompt else 0
        written = Written(prompt, earlier + 1, number, written.failed + failed)
    return written


def _difference(begun: Mapping[str, Any], origin: Mapping[str, Any]) -> str:
    if begun.get("job", origin["job"]) == origin["job"]:
        return "this is no sample of this job"
    theirs, ours = (
        {name: each.get(name) for name in ("model", "backend", "dtype")} | each["settings"] for each in (begun, origin)
    )
    names = [name for name in ours | theirs if theirs.get(name) != ours.get(name)]
    differences = "; ".join(f"{name} = {theirs.get(name)!r}, not {ours.get(name)!r}" for name in names[:3])
    return (
        f"this was written with {differences or 'other prompts, or other contents of the model, a word list or a head'}"
    )
