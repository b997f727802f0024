"""The one way in for text files, however they were saved."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path

from charset_normalizer import from_bytes

from jaxctrl.errors import JaxctrlError, require

logger = logging.getLogger(__name__)

LARGEST_FILE = 2**30
LONGEST_LINE = 2**20
_MOST_HEADING_LINES = 3

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


def read_bytes(path: Path, limit: int | None = LARGEST_FILE) -> bytes:
    try:
        if limit and path.stat().st_size > limit:
            raise JaxctrlError(f"{path} is over the limit of {limit >> 20:,} MiB. Check the path, or use a part of it.")
        with path.open("rb") as file:
            data = file.read(-1 if path.is_file() else limit)
            require(not file.read(1), f"{path} goes on past the limit of a file. Check the path, or use a part of it.")
    except OSError as error:
        raise JaxctrlError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return data


def read_text(path: Path) -> str:
    """Reads UTF-8, anything with a byte-order mark, or Windows-1252. No text is too odd to be read."""
    readings = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    reading = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if reading is None or "\0" in str(reading):
        raise JaxctrlError(f"{path} is not a text file. Save it as UTF-8 text.")
    if reading.encoding == "cp1252":
        logger.warning("%s is not valid UTF-8, so it was read as Windows-1252. Check its accents.", path)
    return str(reading).replace("\ufeff", "")  # Files that were joined have a mark at each seam.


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
