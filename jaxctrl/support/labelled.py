"""Texts with a label each, from a table or from JSON Lines."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.errors import require
from jaxctrl.support.tables import Row, Table, is_json, parse_json_records, parse_table, simple_name
from jaxctrl.support.text import read_text

logger = logging.getLogger(__name__)

MOST_LABELS = 100
_LABEL_NAMES = ("label", "class", "labels", "category", "sentiment", "target")
_TEXT_NAMES = ("text", "sentence", "review", "headline", "content")


class Labelled(NamedTuple):
    """Labels are in lower case, with underscores for spaces."""

    texts: list[str]
    labels: list[str]
    lines: list[int]


def read_labelled(path: Path) -> Labelled:
    return parse_labelled(path, read_text(path))


def parse_labelled(path: Path, text: str) -> Labelled:
    table = _json_table(path, text) if is_json(path, text) else parse_table(path, text, _LABEL_NAMES + _TEXT_NAMES)
    require(table.rows, f"{path} has no rows. Write a label and a text on each line.")
    label_column, text_column = _columns(path, table)
    rows = [(cells[text_column], simple_name(cells[label_column]), line) for line, cells in table.rows]
    counts = Counter(label for _, label, _ in rows)
    require(
        len(counts) <= MOST_LABELS + (table.header is None),
        f"{path} has over {MOST_LABELS} different labels. Check that one column holds classes, and name it label.",
    )
    has_unknown_header = table.header is None and [name for name in counts if counts[name] == 1] == [rows[0][1]]
    has_unknown_header &= len(counts) > 2 and len(rows[0][0].split()) <= 2
    for sentence, label, line in rows:
        require(sentence and label, f"{path}, line {line}: expected a label and a text, like the other lines.")
    table.note_title(path)
    if has_unknown_header:
        logger.info("%s, line %d looks like a header, and is skipped.", path, rows.pop(0)[2])
    return Labelled(*map(list, zip(*rows, strict=True)))


def _json_table(path: Path, text: str) -> Table:
    def cell(value: Any) -> str:
        return str(value).strip() if isinstance(value, str | int | float) else ""

    records = parse_json_records(path, text)
    names = list(records[0].fields) if records else []
    return Table(names, [Row(line, [cell(fields.get(name)) for name in names]) for line, fields in records], 0)


def _columns(path: Path, table: Table) -> tuple[int, int]:
    """The label's column and the text's: by their names, or else the text is longest and the labels repeat."""
    transposed = zip(*(row.cells for row in table.rows), strict=True)
    columns = {index: cells for index, cells in enumerate(transposed) if any(cells)}
    where = f"{path}, line {table.rows[0].line}"
    require(len(columns) > 1, f"{where}: expected a label and a text, with a tab, comma or semicolon between them.")
    label, text = (_named(table.header or [], names, columns) for names in (_LABEL_NAMES, _TEXT_NAMES))
    if text is None:
        others = [index for index in columns if index != label]
        text = max(others, key=lambda index: (len(set(columns[index])) > MOST_LABELS, sum(map(len, columns[index]))))
    if label is None:
        others = [index for index in columns if index != text]
        repeating = [index for index in others if 1 < len(set(columns[index][1:]) - {""}) < len(table.rows) - 1]
        require(
            len(others) == 1 or len(repeating) == 1,
            f"{where}: any of {len(others)} columns could be the label. Add a header that names label and text.",
        )
        label = (repeating or others)[0]
    return label, text


def _named(header: Sequence[str], names: Sequence[str], filled: Collection[int]) -> int | None:
    found = {simple_name(name): index for index, name in enumerate(header) if index in filled}
    return next((found[name] for name in names if name in found), None)
