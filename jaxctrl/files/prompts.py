"""Files of prompts: one a line, or JSON Lines."""

import json
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.files.text import read_lines


def read_prompts(path: str | Path) -> list[dict[str, Any]]:
    """Returns a record with a `prompt` for each line that is not blank.

    A file is JSON Lines if its name says so or its first line is a JSON object. Those prompts are taken
    verbatim, and keep their other fields. A plain line loses the spaces around it.
    """
    path = Path(path)
    lines = read_lines(path)
    require(lines, f"{path} has no prompts. Write one on each line.")
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json") and _json_object(lines[0][1]) is None:
        return [{"prompt": line.strip()} for _, line in lines]
    records = []
    for number, line in lines:
        record = _json_object(line) or {}
        require(
            isinstance(record.get("prompt"), str),
            f'{path}, line {number}: expected a JSON object with a text prompt, like {{"prompt": "The lake"}}.',
        )
        records.append(record)
    return records


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
