"""Files of prompts: one a line, JSON Lines, or a table."""

import logging
import re
from pathlib import Path
from typing import Any

from jaxctrl.errors import require
from jaxctrl.support.tables import is_json, parse_records
from jaxctrl.support.text import numbered_lines, read_text, trimmed, without_heading

logger = logging.getLogger(__name__)

_TABLE_HEADER = re.compile(r'(?:[\w "]*[\t;,])* *"?prompt"? *(?:[\t;,][\w "]*)*', re.IGNORECASE)
_MOST_HEADER_LENGTH, _MOST_TITLE_LINES = 200, 3


def read_prompts(path: str | Path) -> list[dict[str, Any]]:
    """Returns a record with a `prompt`, or with `messages`, for each line that is not blank.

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
    prompts = [_flattened(fields) for _, fields in records]
    for (line, _), fields in zip(records, prompts, strict=True):
        require(
            isinstance(fields.get("prompt", fields.get("messages")), list if "prompt" not in fields else str | list),
            f'{path}, line {line}: expected a JSON object with a prompt or messages, like {{"prompt": "The lake"}}.',
        )
    kept = prompts if is_json(path, text) else [fields for fields in prompts if fields["prompt"]]
    if len(kept) < len(prompts):
        logger.warning("%d row(s) of %s have no prompt, and are skipped.", len(prompts) - len(kept), path)
    require(kept, f"{path} has no prompts. Write one on each line.")
    return kept


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """The field's benchmarks have the text at `prompt.text`, and scores beside it."""
    nested = fields.get("prompt")
    if not isinstance(nested, dict):
        return fields
    return fields | {"prompt" if name == "text" else f"prompt_{name}": value for name, value in nested.items()}
