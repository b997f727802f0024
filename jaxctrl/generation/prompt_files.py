"""Files of prompts: one a line, JSON Lines, or a table."""

import re
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.support.tables import is_json, parse_records
from jaxctrl.support.text import numbered_lines, read_text, trimmed, without_heading

_TABLE_HEADER = re.compile(r'(?:[\w "]*[\t;,])* *"?prompt"? *(?:[\t;,][\w "]*)*', re.IGNORECASE)
_MOST_HEADER_LENGTH, _MOST_TITLE_LINES = 200, 3


def read_prompts(path: str | Path) -> list[dict[str, Any]]:
    """Returns a record with a `prompt` for each line that is not blank.

    Prompts in JSON Lines are taken verbatim. They, and those in a table with a `prompt` column, keep their
    other fields. A plain line loses the spaces around it.
    """
    path = Path(path)
    text = read_text(path)
    if not is_json(path, text):
        lines = numbered_lines(path, text)
        top = [line for _, line in lines[:_MOST_TITLE_LINES] if len(line) < _MOST_HEADER_LENGTH]
        if not any(_TABLE_HEADER.fullmatch(line) and re.search("[\t;,]", line) for line in top):
            prompts = [{"prompt": trimmed(line)} for _, line in without_heading(path, lines, ("prompt", "prompts"))]
            require(prompts, f"{path} has no prompts. Write one on each line.")
            return prompts
    records = parse_records(path, text, ["prompt"])
    require(records, f"{path} has no prompts. Write one on each line.")
    for line, fields in records:
        require(
            isinstance(fields.get("prompt"), str),
            f'{path}, line {line}: expected a JSON object with a text prompt, like {{"prompt": "The lake"}}.',
        )
    return [record.fields for record in records]
