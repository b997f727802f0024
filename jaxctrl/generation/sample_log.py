"""A JSON Lines file of samples that a killed run can pick up again."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError

FORMAT = 1


class Written(NamedTuple):
    """What a file holds: its last prompt, the samples of that prompt, and how many lines are failures."""

    last_prompt: int = 0
    last_prompt_lines: int = 0
    lines: int = 0
    failed: int = 0


def line_of(record: dict[str, Any]) -> str:
    """One line of ASCII, so that generated text cannot reach a terminal as escape codes."""
    return json.dumps(record) + "\n"


def append(file: io.FileIO, record: dict[str, Any]) -> None:
    """Takes the line back if it cannot be written whole."""
    size, rest = file.tell(), line_of(record).encode()
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except BaseException:
        file.truncate(size)
        raise


def repair(path: Path, job: str) -> Written:
    """Checks that every line belongs to this job, and only then cuts off a torn last one."""
    written, size = Written(), 0
    if not path.exists():
        return written
    opening = json.dumps({"format": FORMAT, "job": job}).removesuffix("}").encode()
    with path.open("rb+") as file:
        for number, line in enumerate(file, start=1):
            if not (line.startswith(opening) or opening.startswith(line)):
                raise JaxctrlError(
                    f"{path}, line {number}: this was not written with the same prompts, model and settings. "
                    "Repeat the command that began the file, or choose another --out."
                )
            if not line.endswith(b"\n"):
                file.truncate(size)
                break
            try:
                record = json.loads(line)
                prompt, failed = record["prompt_index"], record["finish_reason"] == "failed"
            except (ValueError, KeyError):
                raise JaxctrlError(f"{path}, line {number} is damaged. Delete it and all after it.") from None
            earlier = written.last_prompt_lines if prompt == written.last_prompt else 0
            written = Written(prompt, earlier + 1, number, written.failed + failed)
            size += len(line)
    return written
