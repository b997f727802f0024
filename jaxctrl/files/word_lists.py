"""Word lists: those that ship with jaxctrl, the paper's, and the user's."""

from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.files import paper
from jaxctrl.files.text import read_lines

_FOLDER = Path(__file__).parent / "topics"


def topic_names() -> list[str]:
    """The topics that ship with jaxctrl. Their lists are model-written."""
    return sorted(path.stem for path in _FOLDER.glob("*.txt"))


def read_word_list(source: str) -> list[str]:
    """Reads a named list or a file: one entry a line, or all on one line with commas."""
    path = _locate(source)
    lines = [line for _, line in read_lines(path)]
    entries = [entry.strip() for entry in (lines[0].split(",") if len(lines) == 1 else lines) if entry.strip()]
    require(entries, f"{path} has no words. Write one on each line.")
    return entries


def _locate(source: str) -> Path:
    if source in topic_names():
        return _FOLDER / f"{source}.txt"
    published = {paper.PREFIX + name: download for name, download in paper.WORD_LISTS.items()}
    if source in published:
        return published[source].fetch()
    require(
        Path(source).exists(),
        f"{source!r} is neither a topic nor a file. Topics: {', '.join(topic_names())}. "
        f"The paper's: {', '.join(published)}.",
    )
    return Path(source)
