"""The one way in for text files."""

import json
import logging
import re
import sys
from pathlib import Path

from jaxctrl.errors import JaxctrlError, require

logger = logging.getLogger(__name__)

STDIN = Path("-")
LARGEST_FILE = 2**30
LONGEST_LINE = 2**20

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FENCED = re.compile(r"```\w*([\r\n].*[\r\n])```\s*", re.DOTALL)
_HIGH = r"[^\x00-\x7f\xa0\xa1\xa3\xa9\xab\xae\xb0\xbb\xbf\u2013-\u2019\u201c-\u201e\u2022\u2026\u20ac\u2122]"
_NOT_WESTERN = re.compile(
    rf"[\ufffd\u0192\u02c6]|[\xc2\xc3][^\x00-\x7f\xc0-\xff]|\xe2\u20ac|\u201a[^\x00-\x7f]"
    rf"|{_HIGH}{{4}}|(?<![A-Za-z])[^\x00-\x7f]*{_HIGH}{{2}}(?![^\x00-\x7f]*[A-Za-z])"
)
"""What other encodings look like as Windows-1252: UTF-8's lead bytes, Shift-JIS's, and words of accents alone."""


def read_bytes(path: Path, limit: int | None = LARGEST_FILE) -> bytes:
    """Reads a file, or standard input for `-`, and refuses more than `limit` bytes."""
    too_large = f"{path} is over the limit of {(limit or 0) >> 20:,} MiB. Check the path, or use a part of it."
    try:
        require(path == STDIN or not limit or path.stat().st_size <= limit, too_large)
        if path != STDIN and path.is_file():
            return path.read_bytes()
        with sys.stdin.buffer if path == STDIN else path.open("rb") as stream:
            data = stream.read(limit or -1)
            require(not stream.read(1), too_large)
    except OSError as error:
        raise JaxctrlError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return data


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 or UTF-32; or Windows-1252, where the result looks like a Western language.

    A Markdown fence around the whole of it is left out.
    """
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", "replace")
        line = data.count(b"\n", 0, error.start) + 1
        require(
            "\0" in text or not (_NOT_WESTERN.search(text) or error.encoding != "utf-8" or text[0] == "\xef"),
            f"{path}, line {line}: this is neither UTF-8 nor Windows-1252. Save the file as UTF-8.",
        )
        if "\0" not in text:
            logger.warning("%s is not valid UTF-8, so it was read as Windows-1252. Check its accents.", path)
    require("\0" not in text, f"{path} is not a text file. Save it as UTF-8 text.")
    text = text.replace("\ufeff", "")  # Files that were joined have a mark at each seam.
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) and "```" not in fenced[1] else text


def trimmed(text: str) -> str:
    """Drops stray spaces around a text, and makes the no-break spaces of pasted text ordinary."""
    return text.replace("\N{NO-BREAK SPACE}", " ").strip().strip("\N{ZERO WIDTH SPACE}\N{WORD JOINER}").strip()


def harmless(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def numbered_lines(path: Path, text: str, longest: int = LONGEST_LINE) -> list[tuple[int, str]]:
    """Returns the lines that are not blank, each with its number. Only CR and LF end a line."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1) if line.strip()]
    for number, line in lines:
        if len(line) > longest:
            raise JaxctrlError(f"{path}, line {number}: this is over the limit of {longest:,} characters. Split it.")
    return lines
