"""Records as people save them: JSON, or a table with tabs, semicolons or commas and perhaps a title above it."""

import csv
import io
import itertools
import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.support.text import numbered_lines, trimmed

logger = logging.getLogger(__name__)

_QUOTED_TAB_CELL = re.compile(r'(?<![^\t\r\n])"(?:[^"\t]|"")*+"(?![^\t\r\n])')
_SNIFFED_ROWS, _MOST_TITLE_ROWS = 1000, 10


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]


def simple_name(name: str) -> str:
    """One spelling for a label or a column: `Very Positive` is `very_positive`."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".").split())


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json") or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', text))


def parse_records(path: Path, text: str, names: Collection[str], needs_header: bool = True) -> list[Record]:
    """A table's header is the first row with one of these names. Columns without a name are `column_1` and so on."""
    if is_json(path, text):
        return _json_records(path, text)
    delimiter = max("\t;,", key=lambda delimiter: _regularity(text, delimiter))
    rows = _rows(path, text, delimiter)
    wide = [at for at, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]) if sum(map(bool, cells)) > 1]
    top = wide or range(len(rows[:_MOST_TITLE_ROWS]))
    named = [at for at in top if any(simple_name(cell) in names for cell in rows[at][1])]
    require(rows, f"{path} has no rows. Write one on each line.")
    require(named or not needs_header, f"{path} has no column {min(names)!r}. Give JSON Lines, or add a header.")
    if title := (named or top)[0]:
        logger.info("%s: %d line(s) above the table are a title, and are skipped.", path, title)
    rows = rows[title:]
    header = rows.pop(0)[1] if named else [""] * Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    columns = [simple_name(name) or f"column_{number}" for number, name in enumerate(header, start=1)]
    require(len(set(columns)) == len(columns) or not needs_header, f"{path}: two columns have one name. Rename one.")
    for line, cells in rows:
        require(
            not any(cells[len(columns) :]),
            f"{path}, line {line}: there are {len(cells)} cells, but the table has {len(columns)} columns. "
            f"Put double quotes around text that holds {delimiter!r}, or remove it.",
        )
    return [Record(line, dict(zip(columns, cells + [""] * len(columns), strict=False))) for line, cells in rows]


def _json_records(path: Path, text: str) -> list[Record]:
    """JSON Lines; or one JSON object or list of objects, whose places then stand for the lines."""

    def parsed(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None

    if isinstance(whole := parsed(text), dict | list):
        records = list(itertools.starmap(Record, enumerate(whole if isinstance(whole, list) else [whole], start=1)))
    else:
        records = [Record(number, parsed(line)) for number, line in numbered_lines(path, text)]
    for line, fields in records:
        require(isinstance(fields, dict), f"{path}, line {line}: this is not a JSON object. Mend or remove it.")
    return records


def _reader(text: str, delimiter: str, strict: bool) -> Any:
    # A spreadsheet quotes every cell that holds a quote. In any other tab-separated file, quotes are text,
    # which is what `csv.Sniffer` misreads.
    literal = delimiter == "\t" and '"' in _QUOTED_TAB_CELL.sub("", text)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    return csv.reader(
        io.StringIO(text, None), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict
    )


def _regularity(text: str, delimiter: str) -> float:
    """The share of the first rows that have the commonest number of cells, if that is more than one."""
    filled = (cells for cells in _reader(text, delimiter, strict=False) if any(map(trimmed, cells)))
    widths = Counter(map(len, itertools.islice(filled, _SNIFFED_ROWS)))
    rows, _ = widths.total(), widths.pop(1, 0)
    # Ordinary text has commas and semicolons, but hardly any tabs.
    return 1.0 if delimiter == "\t" and 2 * widths.total() > rows else max(widths.values(), default=0) / max(rows, 1)


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader, rows, line = _reader(text, delimiter, strict=True), [], 1
    try:
        for cells in reader:
            rows.append((line, list(map(trimmed, cells))))
            line = reader.line_num + 1
    except csv.Error:
        raise JaxctrlError(
            f"{path}, line {line}: a quote is not closed. "
            "Double the quotes inside a quoted cell, or separate the columns with tabs."
        ) from None
    return [(line, cells) for line, cells in rows if any(cells)]
