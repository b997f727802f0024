"""Word lists: those that ship with jaxctrl, the paper's, and the user's."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.support.sources import exists
from jaxctrl.support.text import read_lines, without_heading
from jaxctrl.targets import paper

logger = logging.getLogger(__name__)

MOST_ENTRIES = 10_000
_FOLDER = Path(__file__).parent / "topics"
_PUBLISHED = {paper.PREFIX + name: download for name, download in paper.WORD_LISTS.items()}


def topic_names() -> list[str]:
    """The topics that ship with jaxctrl. Their lists are model-written."""
    return sorted(path.stem for path in _FOLDER.glob("*.txt"))


def is_named_list(source: str) -> bool:
    return source in topic_names() or source in _PUBLISHED


def read_word_list(source: str) -> list[str]:
    """Reads a named list or a file, whose entries are on lines of their own or have commas between them."""
    return read_word_file(_locate(source))


def read_word_file(path: Path) -> list[str]:
    lines = without_heading(path, read_lines(path), ("word", "words", "term", "terms", "keyword", "keywords"))
    kept = [line for _, line in lines if not re.match(r"\s*# ", line) and not line.rstrip().endswith(":")]
    if len(kept) < len(lines):
        logger.info("%s: %d line(s) are comments or titles, and are skipped.", path, len(lines) - len(kept))
    entries = [entry for line in kept for entry in split_words(line)]
    require(entries, f"{path} has no words. Write one on each line.")
    require(len(entries) <= MOST_ENTRIES, f"{path} is over the limit of {MOST_ENTRIES:,} entries. Use a part of it.")
    return entries


def split_words(line: str) -> list[str]:
    entries = (" ".join(entry.split()) for entry in re.split(r"[,;\t]", line))
    return [re.sub(r'^"(.+)"$', r"\1", entry) for entry in entries if entry.strip('"')]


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
