"""Logs in JSON Lines that a killed run can pick up again."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.io.stored import parse_stored
from jaxctrl.settings import Values


def line_of(record: Mapping[str, object]) -> str:
    """Returns one line of ASCII, so that generated text cannot reach a terminal as escape codes."""
    return json.dumps(record) + "\n"


def append(path: Path, record: Mapping[str, object]) -> None:
    """Takes the line back if it cannot be written whole."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        rest = line_of(record).encode()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except BaseException:
            file.truncate(size)
            raise


def recover(path: Path, opening: str = "", foreign: str = "") -> Iterator[Values]:
    """Yields the records, and then cuts off a torn last line.

    A file with a line that does not begin with `opening` is left as it is, and `foreign` says why.
    """
    if not path.exists():
        return
    with path.open("rb+") as file:
        for number, line in enumerate(file, start=1):
            where = f"{path}, line {number}"
            require(line[: len(opening)] == opening.encode()[: len(line)], f"{where}: {foreign}")
            if line.endswith(b"\n"):
                yield parse_stored(Values, line, f"{where} is damaged. Delete it and all after it.")
            else:
                file.truncate(file.tell() - len(line))
