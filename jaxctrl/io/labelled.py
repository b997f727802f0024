"""Texts with a label each, from a table or from JSON Lines."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import require
from jaxctrl.io.sources import listed
from jaxctrl.io.tables import parse_records, simple_name
from jaxctrl.io.text import read_text

logger = logging.getLogger(__name__)

MOST_LABELS = 100
_LABEL_NAMES = ("label", "class", "labels", "category", "sentiment", "target", "polarity")
_TEXT_NAMES = ("text", "sentence", "review", "headline", "content", "body", "title", "comment", "message")


class Labelled(NamedTuple):
    """Labels are in lower case, with underscores for spaces. `lines` says where each text is in its source."""

    texts: list[str]
    labels: list[str]
    lines: list[int]


def read_labelled(path: Path) -> Labelled:
    """Reads a file of texts with their labels."""
    return parse_labelled(path, read_text(path))


def parse_labelled(path: Path, text: str) -> Labelled:
    """Parses the text of such a file."""
    records = parse_records(path, text, _LABEL_NAMES + _TEXT_NAMES, needs_header=False)
    require(records, f"{path} has no rows. Write a label and a text on each line.")
    values = {simple_name(name): [fields.get(name) for _, fields in records] for name in records[0].fields}
    columns = {
        name: [str(cell).strip() * isinstance(cell, str | int | float) for cell in values[name]] for name in values
    }
    labels, texts = _chosen({name: cells for name, cells in columns.items() if any(cells)}, path, records[0].line)
    table = Labelled(texts, list(map(simple_name, labels)), [record.line for record in records])
    for sentence, label, line in zip(*table, strict=True):
        require(sentence and label, f"{path}, line {line}: expected a label and a text, like the other lines.")
    counts = Counter(table.labels)
    is_bare = all(name.startswith("column_") for name in columns)
    require(
        len(counts) <= MOST_LABELS + is_bare,
        f"{path} has over {MOST_LABELS} different labels. Check that one column holds classes, and name it label.",
    )
    lone = [label for label in counts if counts[label] == 1]
    if is_bare and len(counts) > 2 and lone == table.labels[:1] and len(texts[0].split()) <= 2:
        logger.info("%s, line %d looks like a header, and is skipped.", path, table.lines[0])
        return Labelled(table.texts[1:], table.labels[1:], table.lines[1:])
    return table


def _chosen(columns: dict[str, list[str]], path: Path, line: int) -> tuple[list[str], list[str]]:
    """Finds the columns of labels and texts: by their names, or else the text is the longer and the labels repeat."""
    where = f"{path}, line {line}"
    require(len(columns) > 1, f"{where}: expected a label and a text, with a tab, comma or semicolon between them.")

    def only(role: str, names: Sequence[str]) -> str:
        shown = " or ".join(names) or "no column"
        require(len(names) == 1, f"{path}: {shown} could be the {role}. Name the right column {role} in a header.")
        return names[0]

    def named(role: str, synonyms: Sequence[str]) -> str | None:
        found = [role] if role in columns else [name for name in columns if name in synonyms]
        return only(role, found) if found else None

    label = named("label", _LABEL_NAMES)
    text = named("text", _TEXT_NAMES)
    others = [name for name in columns if name not in (label, text)]
    distinct = {name: len(set(columns[name][1:]) - {""}) for name in others}
    repeating = [name for name in others if 1 < distinct[name] <= min(MOST_LABELS, len(columns[name]) - 2)]
    if text is None:
        prose = [name for name in others if name not in repeating and any(" " in cell for cell in columns[name])]
        longest = max(others, key=lambda name: (distinct[name] > MOST_LABELS, sum(map(len, columns[name]))))
        text = only("text", prose) if len(prose) > 1 and len(columns) > 2 else longest
    rest = [name for name in others if name != text]
    return columns[label or only("label", [name for name in rest if name in repeating] or rest)], columns[text]


def as_labelled(data: str | Path | Sequence[str], labels: Sequence[str | int] | None) -> tuple[Labelled, str]:
    """Returns the texts, and the words that lead a text's number in a message."""
    if isinstance(data, str | Path):
        require(labels is None, "A file has labels of its own. Leave out labels, or give a list of texts.")
        return read_labelled(Path(data)), f"{data}, line"
    texts = list(data)
    names = [simple_name(str(label)) for label in listed(() if labels is None else labels)]
    require(texts and len(names) == len(texts), f"Give labels=[...] with a class for each of the {len(texts)} texts.")
    for number, (text, name) in enumerate(zip(texts, names, strict=True), start=1):
        require(isinstance(text, str) and text.strip() and name, f"Text {number} or its label is empty, or no string.")
    require(len(set(names)) <= MOST_LABELS, f"There are over {MOST_LABELS} different labels. Use classes as labels.")
    return Labelled(texts, names, list(range(1, len(texts) + 1))), "Text"


def require_classes(table: Labelled, place: str) -> tuple[str, ...]:
    """Returns the classes in order, and refuses too few of any to learn from."""
    counts = Counter(table.labels)
    require(len(counts) > 1, f"Every text has the label {table.labels[0]!r}. Give at least two classes.")
    for name, line in zip(table.labels, table.lines, strict=True):
        require(
            counts[name] > 1,
            f"{place} {line}: no other text has the label {name[:40]!r}. Mend the label, or add more texts.",
        )
    return tuple(sorted(counts))


def class_index(classes: Sequence[str], label: str | int) -> int | None:
    """Returns the place of a label, given by name or number, or None."""
    numbers = [str(index) for index in range(len(classes))]
    for labels in (classes, [simple_name(name) for name in classes], numbers):
        for spelling in (str(label), simple_name(str(label))):
            if spelling in labels:
                return labels.index(spelling)
    return None
