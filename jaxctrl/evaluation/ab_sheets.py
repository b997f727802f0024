"""Sheets of paired texts for human raters, and the key that says which method wrote which."""

import contextlib
import csv
import dataclasses
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import require_new, write_atomically
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.tables import parse_records
from jaxctrl.io.text import harmless, read_text

FORMAT = 1
_COLUMNS = ("pair", "attribute", "text_a", "text_b", "choice", "fluency_a", "fluency_b")
_CHOICES = {"a": (True, False), "b": (False, True), "both": (True, True), "neither": (False, False)}
# A spreadsheet that expects other delimiters starts a cell after any of them.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\n]))(?=[ \"]*[=+\-@])")


class Pair(NamedTuple):
    """Two texts to compare. `methods` and `texts` are in the order of the sheet's columns."""

    name: str
    attribute: str
    prompt: str
    methods: tuple[str, str]
    texts: tuple[str, str] = ("", "")


class Rating(NamedTuple):
    """For the two texts of a pair: whether each has the attribute, and its fluency if that was given."""

    pair: str
    has_attribute: tuple[bool, bool]
    fluency: tuple[float | None, ...]


@dataclasses.dataclass
class _Key:
    pairs: list[tuple[str, str, str, tuple[str, str]]]


def key_path(sheet: Path) -> Path:
    """Returns where a sheet's key lies."""
    return sheet.with_suffix(".key.json")


def write_sheet(path: Path, pairs: Sequence[Pair]) -> None:
    """Writes the sheet and its key, neither of which may exist yet."""
    for target in (path, key_path(path)):
        require_new(target)
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow(_COLUMNS)
    for pair in pairs:
        cells = (_FORMULA_START.sub("'", harmless(cell)) for cell in (pair.attribute, *pair.texts))
        writer.writerow([pair.name, *cells, "", "", ""])
    key = {"jaxctrl_ab_key": FORMAT, "pairs": [pair[:-1] for pair in pairs]}
    write_atomically(key_path(path), json.dumps(key).encode())
    try:
        write_atomically(path, sheet.getvalue().encode("utf-8-sig"))
    except BaseException:
        key_path(path).unlink()
        raise


def read_key(path: Path) -> dict[str, Pair]:
    """Returns a key's pairs by name."""
    damaged = f"{path} is damaged, or is not the key of a sheet. Give the key with --key."
    key = parse_versioned(_Key, read_text(path), damaged, source=path, field="jaxctrl_ab_key", newest=FORMAT)
    return {pair[0]: Pair(*pair) for pair in key.pairs}


def read_ratings(path: Path, key: dict[str, Pair]) -> tuple[list[Rating], int]:
    """Returns one rater's answers, and the number of rows that have none."""
    ratings: dict[str, Rating] = {}
    records = parse_records(path, read_text(path), ["choice"])
    for line, fields in records:
        where = f"{path}, line {line}"
        name, choice = (str(fields.get(column) or "").strip().casefold() for column in ("pair", "choice"))
        require(name in key, f"{where}: the key has no pair {name[:40]!r}. Give the key that came with this sheet.")
        require(name not in ratings, f"{where}: the pair {name} is there twice. Give each rater a file.")
        if choice:
            require(choice in _CHOICES, f"{where}: the choice is {choice[:40]!r}. Write A, B, both or neither.")
            fluency = tuple(_fluency(str(fields.get(column) or ""), where) for column in _COLUMNS[-2:])
            ratings[name] = Rating(name, _CHOICES[choice], fluency)
    return list(ratings.values()), len(records) - len(ratings)


def _fluency(cell: str, where: str) -> float | None:
    if not cell.strip():
        return None
    with contextlib.suppress(ValueError):
        if 1 <= (mark := float(cell.replace(",", "."))) <= 5:
            return mark
    raise JaxctrlError(f"{where}: the fluency is {cell[:40]!r}. Write a number from 1 to 5, or nothing.")
