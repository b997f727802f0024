"""Word lists: those that ship with jaxctrl, the paper's, and the user's."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.io.entries import read_entries
from jaxctrl.io.sources import exists
from jaxctrl.targets import paper

_FOLDER = Path(__file__).parent / "topics"
_PUBLISHED = {paper.PREFIX + name: download for name, download in paper.WORD_LISTS.items()}


def topic_names() -> list[str]:
    """Returns the topics that ship with jaxctrl. Their lists are model-written."""
    return sorted(path.stem for path in _FOLDER.glob("*.txt"))


def is_named_list(source: str) -> bool:
    """Tells whether this names a list of ours or of the PPLM paper."""
    return source in topic_names() or source in _PUBLISHED


def read_word_list(source: str | Path) -> list[str]:
    """Reads a named list or a file, whose entries are on lines of their own or have commas between them."""
    return read_entries(_locate(str(source)))


def entry_pattern(entries: Iterable[str]) -> re.Pattern[str]:
    """Finds the entries as whole words, in their exact case."""
    choices = "|".join(map(re.escape, sorted(set(entries), key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<!\w)(?:{choices})(?!\w)")


def _locate(source: str) -> Path:
    if source in topic_names():
        return _FOLDER / f"{source}.txt"
    if source in _PUBLISHED:
        return _PUBLISHED[source].fetch()
    require(
        exists(source),
        f"{source!r} is neither a topic nor a file. Topics: {', '.join(topic_names())}. "
        f"The paper's: {', '.join(_PUBLISHED)}. For the word itself, put a comma after it in --words or --avoid.",
    )
    return Path(source)
