"""The one way in for text files, however they were saved."""

import codecs
import json
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxctrl.errors import JaxctrlError, require

logger = logging.getLogger(__name__)

LARGEST_FILE = 2**30
LONGEST_LINE = 2**20
_MOST_HEADING_LINES = 3

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_bytes(path: Path, limit: int | None = LARGEST_FILE) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size, so the reading stops at the limit too.
            too_large = limit is not None and path.stat().st_size > limit
            data = b"" if too_large else file.read(limit + 1 if limit and not path.is_file() else -1)
    except OSError as error:
        raise JaxctrlError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if limit is not None and (too_large or len(data) > limit):
        raise JaxctrlError(
            f"{path} is over the limit of {limit / 2**20:,.0f} MiB. Check the path, or use a part of it."
        )
    return data


def read_text(path: Path) -> str:
    """Reads UTF-8, anything with a byte-order mark, or Windows-1252."""
    data = read_bytes(path)
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        damaged = f"{path}, line {line}: this is not valid text. Save the file as UTF-8."
        # One good multi-byte character shows that this is damaged UTF-8, not another encoding.
        require(encoding == "utf-8" and data.decode("utf-8", "ignore").isascii(), damaged)
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            raise JaxctrlError(damaged) from None
        logger.warning("%s is not UTF-8, so it was read as Windows-1252.", path)
    require("\0" not in text, f"{path} is not a text file. Save it as UTF-8 text.")
    return text.replace("\ufeff", "")  # Files that were joined have a mark at each seam.


def read_json(path: Path) -> Any:
    """The file's JSON value, or None if it has none."""
    return parse_json(read_text(path))


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def trimmed(text: str) -> str:
    """Without stray spaces around it, and with ordinary ones for the no-break spaces of pasted text."""
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def harmless(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def read_lines(path: Path) -> list[tuple[int, str]]:
    return numbered_lines(path, read_text(path))


def numbered_lines(path: Path, text: str, longest: int = LONGEST_LINE) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number. Only CR and LF end a line."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1) if line.strip()]
    for number, line in lines:
        if len(line) > longest:
            raise JaxctrlError(f"{path}, line {number}: this is over the limit of {longest:,} characters. Split it.")
    return lines


def without_heading(path: Path, lines: list[tuple[int, str]], headers: Collection[str]) -> list[tuple[int, str]]:
    """Drops the header of a one-column file, and any title above that."""
    for index, (_, line) in enumerate(lines[: min(_MOST_HEADING_LINES, len(lines) - 1)]):
        if line.strip(' \t,;:"').casefold() in headers:
            logger.info("%s: %d line(s) at the top are a heading, and are skipped.", path, index + 1)
            return lines[index + 1 :]
    return lines
