"""A file of samples that a killed run can pick up again."""

import json
from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import require
from jaxctrl.support import json_lines

FORMAT = 1


class Written(NamedTuple):
    """What a file holds: its last prompt, the samples of that prompt, and how many lines are failures."""

    last_prompt: int = 0
    last_prompt_lines: int = 0
    lines: int = 0
    failed: int = 0


def repair(path: Path, job: str) -> Written:
    """Checks that every line belongs to this job, and only then cuts off a torn last one."""
    opening = json.dumps({"format": FORMAT, "job": job}).removesuffix("}")
    foreign = (
        "this was not written with the same prompts, model and settings. "
        "Repeat the command that began the file, or choose another --out."
    )
    written = Written()
    for number, record in enumerate(json_lines.recover(path, opening, foreign), start=1):
        require("prompt_index" in record, f"{path}, line {number} is damaged. Delete it and all after it.")
        prompt, failed = record["prompt_index"], record.get("finish_reason") == "failed"
        earlier = written.last_prompt_lines if prompt == written.last_prompt else 0
        written = Written(prompt, earlier + 1, number, written.failed + failed)
    return written
