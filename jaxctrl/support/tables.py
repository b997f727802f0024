"""Tables as people save them: tabs, semicolons or commas, or JSON; with a title above them or without."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.support.text import LONGEST_LINE, numbered_lines, parse_json, trimmed

logger = logging.getLogger(__name__)

DELIMITERS = "\t;,"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_QUOTED_TAB_CELL = re.compile(r'(?<![^\t\r\n])"(?:[^"\t]|"")*+"(?![^\t\r\n])')
_SNIFFED_ROWS, _MOST_TITLE_ROWS = 1000, 10


class Row(NamedTuple):
    line: int
    cells: list[str]


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]


class Table(NamedTuple):
    """Rows of one width. `title` counts the rows above the header or the data."""

    header: list[str] | None
    rows: list[Row]
    title: int

    def note_title(self, path: Path) -> None:
        if self.title:
            logger.info("%s: %d line(s) above the table are a title, and are skipped.", path, self.title)


def simple_name(name: str) -> str:
    """One spelling for a label or a column: `Very Positive` is `very_positive`."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".").split())


def parse_table(path: Path, text: str, header_names: Collection[str]) -> Table:
    """The header is the first row with one of these names, if that is near the top."""
    delimiter = max(DELIMITERS, key=lambda delimiter: _regularity(path, text, delimiter))
    rows = _rows(path, text, delimiter)
    top = rows[:_MOST_TITLE_ROWS]
    wide = [sum(map(bool, row.cells)) > 1 for row in top]
    named = [
        not {simple_name(cell) for cell in row.cells}.isdisjoint(header_names) and (is_wide or not any(wide))
        for row, is_wide in zip(top, wide, strict=True)
    ]
    title = next((flags.index(True) for flags in (named, wide) if any(flags)), 0)
    rows = rows[title:]
    require(rows, f"{path} has no rows. Write one on each line.")
    width = len(rows[0].cells) if any(named) else Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for line, cells in rows:
        require(
            len(cells) <= width or not any(cells[width:]),
            f"{path}, line {line}: there are {len(cells)} cells, but the table has {width} columns. "
            f"Put double quotes around text that holds {delimiter!r}, or remove it.",
        )
        cells[:] = cells[:width] + [""] * (width - len(cells))
    if any(named):
        return Table(rows[0].cells, rows[1:], title)
    return Table(None, rows, title)


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in JSON_SUFFIXES or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', text[:10_000]))


def parse_json_records(path: Path, text: str) -> list[Record]:
    """JSON Lines; or one JSON object or list of objects, whose places then stand for the lines."""
    whole = parse_json(text)
    items = [whole] if isinstance(whole, dict) else whole
    if isinstance(items, list):
        values = list(enumerate(items, start=1))
    else:
        values = [(number, parse_json(line)) for number, line in numbered_lines(path, text)]
    for number, value in values:
        require(isinstance(value, dict), f"{path}, line {number}: this is not a JSON object. Mend or remove it.")
    return [Record(*value) for value in values]


def parse_records(path: Path, text: str, field: str) -> list[Record]:
    """JSON objects, or the rows of a table whose header names `field`."""
    if is_json(path, text):
        return parse_json_records(path, text)
    table = parse_table(path, text, [field])
    if table.header is None:
        raise JaxctrlError(f"{path} has no column {field!r}. Give JSON Lines, or a table with that in its header.")
    table.note_title(path)
    names = [simple_name(name) or f"column_{index + 1}" for index, name in enumerate(table.header)]
    require(len(set(names)) == len(names), f"{path}: two columns of the header have the same name. Rename one.")
    return [Record(line, dict(zip(names, cells, strict=True))) for line, cells in table.rows]


def _regularity(path: Path, text: str, delimiter: str) -> float:
    """The share of the first rows that have the commonest number of cells, if that is more than one."""
    widths = Counter(len(row.cells) for row in _rows(path, text, delimiter, sniffing=True))
    rows, _ = widths.total(), widths.pop(1, 0)
    # Ordinary text has commas and semicolons, but hardly any tabs.
    return 1.0 if delimiter == "\t" and 2 * widths.total() > rows else max(widths.values(), default=0) / max(rows, 1)


def _rows(path: Path, text: str, delimiter: str, sniffing: bool = False) -> list[Row]:
    # A spreadsheet quotes every cell that holds a quote. In any other tab-separated file, quotes are text.
    literal = delimiter == "\t" and '"' in _QUOTED_TAB_CELL.sub("", text)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=not sniffing,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cells := [trimmed(cell) for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
            if sniffing and len(rows) == _SNIFFED_ROWS:
                break
    except csv.Error as error:
        require(
            sniffing,
            f"{path}, line {line}: a quote is not closed, or a cell is too long ({error}). "
            "Double the quotes inside a quoted cell, or separate the columns with tabs.",
        )
    return rows
