"""The one way in for text files, however they were saved."""

import codecs
import logging
import re
from pathlib import Path

from jaxctrl.errors import JaxctrlError, require

logger = logging.getLogger(__name__)

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise JaxctrlError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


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
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number. Only CR and LF end a line."""
    lines = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), start=1)
    return [(number, line) for number, line in lines if line.strip()]
