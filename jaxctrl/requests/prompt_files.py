"""Files of prompts: one a line, JSON Lines, or a table."""

import logging
import re
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.io.tables import is_json, is_table, parse_records, simple_name
from jaxctrl.io.text import numbered_lines, read_text, trimmed
from jaxctrl.requests.records import option_of
from jaxctrl.settings import Values

logger = logging.getLogger(__name__)

_COLUMNS = ("prompt", "prompts")


def read_prompts(path: str | Path) -> list[Values]:
    """Returns a record with a `prompt`, or with `messages`, for each line that is not blank.

    Args:
        path: A `.csv` or `.tsv` is a table, whose rows keep their other cells. JSON Lines are taken verbatim, with
            their other fields. In any other file each line is a prompt, less the spaces around it. `-` is stdin.
    """
    path = Path(path)
    text = read_text(path)
    prompts = _of_records(path, text) if is_json(path, text) or is_table(path) else _of_lines(path, text)
    require(prompts, f"{path} has no prompts. Write one on each line.")
    return prompts


def _of_lines(path: Path, text: str) -> list[Values]:
    lines = numbered_lines(path, text)
    for number, line in lines[:1]:
        cells = [simple_name(cell.strip(' "')) for cell in re.split("[,;\t]", line)]
        require(
            not (set(cells) & set(_COLUMNS) and (any(map(option_of, cells)) or "\t" in line.strip() or " " not in line))
            or len(cells) == 1,
            f"{path}, line {number} looks like a table's header. Name the file .csv or .tsv, or remove that line.",
        )
        if cells in (["prompt"], ["prompts"]):
            logger.warning("%s, line %d is read as a prompt. If it is a header, name the file .csv.", path, number)
    return [{"prompt": trimmed(line)} for _, line in lines]


def _of_records(path: Path, text: str) -> list[Values]:
    prompts = []
    empty = 0
    for line, fields in parse_records(path, text, _COLUMNS, is_verbatim=_is_verbatim):
        record = _flattened(fields)
        require(
            isinstance(record.get("prompt", record.get("messages")), str | list if "prompt" in record else list),
            f'{path}, line {line}: expected a JSON object with a prompt or messages, like {{"prompt": "The lake"}}.',
        )
        if is_json(path, text) or record["prompt"]:
            prompts.append(record)
        else:
            empty += 1
    if empty:
        logger.warning("%d row(s) of %s have no prompt, and are skipped.", empty, path)
    return prompts


def _is_verbatim(column: str) -> bool:
    """Tells whether the spaces around a column's cells mean something."""
    return option_of(column) in ("regex", "stop")


def _flattened(fields: Values) -> Values:
    """Gives the prompt its usual name. The field's benchmarks have it at `prompt.text`, with scores beside it."""
    for usual, spellings in {"prompt": _COLUMNS, "messages": ("messages",)}.items():
        if usual not in fields:
            found = next((name for name in fields if simple_name(name) in spellings), None)
            fields = {usual if name == found else name: value for name, value in fields.items()}
    nested = fields.get("prompt")
    if not isinstance(nested, dict):
        return fields
    return fields | {"prompt" if name == "text" else f"prompt_{name}": value for name, value in nested.items()}
