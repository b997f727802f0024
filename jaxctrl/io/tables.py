"""Records as people save them: JSON, or a table with tabs, semicolons or commas and perhaps a title above it."""

import _csv
import csv
import io
import itertools
import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.text import numbered_lines, trimmed

logger = logging.getLogger(__name__)

_QUOTED_TAB_CELL = re.compile(r'(?<![^\t\r\n])"(?:[^"\t]|"")*+"(?![^\t\r\n])')
_SNIFFED_ROWS = 1000
_MOST_TITLE_ROWS = 20

Rows = list[tuple[int, list[str]]]
"""The number of its line, and its cells, for each row."""


class Record(NamedTuple):
    """One row of a table or one object of JSON Lines, with the number of its line."""

    line: int
    fields: dict[str, Any]


def simple_name(name: str) -> str:
    """Returns one spelling for a label or a column: `Very Positive` is `very_positive`."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".").split())


def is_json(path: Path, text: str) -> bool:
    """Tells whether a file is JSON, by its name or by how it begins."""
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json") or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', text))


def is_table(path: Path) -> bool:
    """Tells whether a file is named as a table."""
    return path.suffix.lower() in (".csv", ".tsv", ".tab")


def parse_records(
    path: Path,
    text: str,
    names: Collection[str],
    needs_header: bool = True,
    is_verbatim: Callable[[str], bool] = lambda column: False,
) -> list[Record]:
    """Reads JSON, or a table whose header has one of these names. Columns without a name are `column_1` and so on.

    A cell loses the spaces around it, unless its column `is_verbatim`.
    """
    if is_json(path, text):
        return _json_records(path, text)
    delimiter, header, rows = parse_table(path, text, names, is_verbatim)
    require(header or rows, f"{path} has no rows. Write one on each line.")
    require(
        header or not needs_header,
        f"{path} has no column named {next(iter(names))!r}. Add a header with that name, or give JSON Lines.",
    )
    if not header:
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        header = [""] * width
        rows = _below_title(path, rows, _first_wide(rows))
    columns = [simple_name(name) or f"column_{number}" for number, name in enumerate(header, start=1)]
    require(len(set(columns)) == len(columns), f"{path}: two columns have one name. Rename one.")
    for line, cells in rows:
        require(
            not any(cells[len(columns) :]),
            f"{path}, line {line}: there are {len(cells)} cells, but the table has {len(columns)} columns. "
            f"Put double quotes around text that holds {delimiter!r}, or remove it.",
        )
    # A separator at the end of each line makes a column with no name and no cells.
    while not header[len(columns) - 1] and not any(any(cells[len(columns) - 1 :]) for _, cells in rows):
        columns.pop()
    return [Record(line, dict(zip(columns, cells + [""] * len(columns), strict=False))) for line, cells in rows]


def parse_table(
    path: Path, text: str, names: Collection[str], is_verbatim: Callable[[str], bool] = lambda column: False
) -> tuple[str, list[str] | None, Rows]:
    """Returns the delimiter; the header, if there is one; and the rows below it that are not blank.

    The header is the first row with a cell that is one of the names, and that its column does not repeat.
    """

    def header_in(delimiter: str) -> tuple[int, int] | None:
        filled = (list(map(trimmed, cells)) for cells in _reader(text, delimiter, strict=False))
        top = list(itertools.islice(filter(any, filled), _SNIFFED_ROWS))
        counts = Counter((place, simple_name(cell)) for cells in top for place, cell in enumerate(cells))
        found = [
            (row, len(cells))
            for row, cells in enumerate(top[: _MOST_TITLE_ROWS + 1])
            if any(simple_name(cell) in names and counts[at, simple_name(cell)] < 3 for at, cell in enumerate(cells))
        ]
        is_title = len(found) > 1 and sum(map(bool, top[found[0][0]])) == 1
        return found[is_title] if found else None

    headers = {delimiter: header_in(delimiter) for delimiter in "\t;,"}
    delimiter = max(headers, key=lambda each: ((headers[each] or (0, 0))[1], _regularity(text, each)))
    if (header := headers[delimiter]) is None:
        return delimiter, None, _rows(path, text, delimiter)
    # Where there is one column, a spreadsheet may leave a cell with a comma unquoted.
    parting = delimiter if header[1] > 1 else "\x1f"
    (_, columns), *rows = _below_title(path, _rows(path, text, parting), header[0])
    if verbatim := {place for place, name in enumerate(columns) if is_verbatim(simple_name(name))}:
        rows = _rows(path, text, parting, verbatim)[header[0] + 1 :]
    return delimiter, columns, rows


def _first_wide(rows: Rows) -> int:
    return next((at for at, (_, cells) in enumerate(rows[: _MOST_TITLE_ROWS + 1]) if sum(map(bool, cells)) > 1), 0)


def _below_title(path: Path, rows: Rows, count: int) -> Rows:
    if count:
        logger.info("%s: %d line(s) above the table are a title, and are skipped.", path, count)
    return rows[count:]


def _json_records(path: Path, text: str) -> list[Record]:
    """Reads JSON Lines; or one object or list of objects, whose places then stand for the lines."""

    def parsed(text: str) -> object:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None

    if isinstance(whole := parsed(text), dict | list):
        values = list(enumerate(whole if isinstance(whole, list) else [whole], start=1))
    else:
        values = [(number, parsed(line)) for number, line in numbered_lines(path, text)]
    records = []
    for line, fields in values:
        if not isinstance(fields, dict):
            raise JaxctrlError(f"{path}, line {line}: this is not a JSON object. Mend or remove it.")
        records.append(Record(line, fields))
    return records


def _reader(text: str, delimiter: str, strict: bool) -> "_csv.Reader":
    # A spreadsheet quotes every cell that holds a quote. In any other tab-separated file, quotes are text,
    # which is what `csv.Sniffer` misreads.
    literal = delimiter == "\t" and '"' in _QUOTED_TAB_CELL.sub("", text)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    quoting: Literal[0, 3] = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    return csv.reader(
        io.StringIO(text, None), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict
    )


def _regularity(text: str, delimiter: str) -> float:
    """Returns the share of the first rows that have the commonest number of cells, if that is over one."""
    filled = (cells for cells in _reader(text, delimiter, strict=False) if any(map(trimmed, cells)))
    widths = Counter(map(len, itertools.islice(filled, _SNIFFED_ROWS)))
    rows = widths.total()
    del widths[1]
    if delimiter == "\t" and 2 * widths.total() > rows:  # Ordinary text has commas and semicolons, but hardly any tabs.
        return 1.0
    return max(widths.values(), default=0) / max(rows, 1)


def _rows(path: Path, text: str, delimiter: str, verbatim: Collection[int] = ()) -> Rows:
    reader = _reader(text, delimiter, strict=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            rows.append((line, [cell if place in verbatim else trimmed(cell) for place, cell in enumerate(cells)]))
            line = reader.line_num + 1
    except csv.Error:
        raise JaxctrlError(
            f"{path}, line {line}: a quote is not closed. "
            "Double the quotes inside a quoted cell, or separate the columns with tabs."
        ) from None
    return [(line, cells) for line, cells in rows if any(map(trimmed, cells))]
