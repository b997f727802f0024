"""Lists of words and phrases, as people type them and as they save them."""

import ast
import contextlib
import json
import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from jaxctrl.errors import JaxctrlError, explained, require
from jaxctrl.io.sources import exists
from jaxctrl.io.tables import Rows, is_table, parse_table, simple_name
from jaxctrl.io.text import numbered_lines, read_text, trimmed

logger = logging.getLogger(__name__)

MOST_ENTRIES = 10_000

_SEPARATORS = ",;\t\r\n\uff0c\u3001\uff1b\u060c"
_QUOTES = [
    *zip("\"'`\u201c\u201e\u2018\u00ab\u300c", "\"'`\u201d\u201c\u2019\u00bb\u300d", strict=True),
    ("**", "**"),
]
_QUOTED = "|".join(f"{re.escape(left)}([^\r\n]{{1,1000}}?){re.escape(right)}" for left, right in _QUOTES)
_NUMBER = r"(?<![\d,])\d{1,3}(?:,\d\d){0,9}(?:,\d{3})++(?!\d)"
_ENTRY = re.compile(rf" *+(?:(?:{_QUOTED}) *+(?![^{_SEPARATORS}])|((?:{_NUMBER}|[^{_SEPARATORS}])++)|(?<=, )(;))")
_DECIMAL_COMMA = re.compile(r"(?<![\d,])\d++,\d\d?(?![\d,])")
_MARKER = re.compile(r"^(?:[-*+\u2022\u2013]|\d{1,5}[.)])\s+(?=\S)")
_COMMENT = re.compile(r"""(?:^|\s)#+(?:\s[^"\u201d]*)?$|^#+\s.*""")
_HEADERS = ("word", "words")
_COLUMNS = (*_HEADERS, "term", "terms", "keyword", "keywords", "phrase", "phrases", "entry", "ban", "banned")

_LIKE_A_PATH = re.compile(r"[^,]+\.(txt|csv|tsv|lst|json)|(~|\.\.?)?/[^,]+", re.IGNORECASE)

_LIKE_JSON = re.compile(r'\[\s*[\[{]\s*"|\{\s*"[^"]*"\s*:')
_GIVE_A_LIST = 'Give a list, like ["cheap", "free"].'


def split_entries(text: str) -> list[str]:
    """Splits at commas, semicolons, tabs and line breaks, but not inside quotes or a number such as 12,500.

    It also reads a list in JSON's or Python's notation. A separator on its own is an entry.
    """
    text = trimmed(text)
    if (items := _as_list(text)) is not None:
        return [entry for item in items if (entry := " ".join(trimmed(item).split()))]
    if re.fullmatch(f"[{_SEPARATORS}],?", text) and text != ",,":
        return [text[0]]
    if re.fullmatch(r"\[[^][]*,[^][]*\]", text):
        text = text[1:-1]
    lines = [trimmed(line) for line in text.split("\n")]
    text = "\n".join(_MARKER.sub("", line) for line in lines) if len(lines) > 1 else text
    matches = list(_ENTRY.finditer(text))
    unquoted = "".join(match[0] + text[match.end() :][:1] for match in matches if match[len(_QUOTES) + 1])
    if number := _DECIMAL_COMMA.search(unquoted):
        raise JaxctrlError(f"{number[0]} may be one number or two. Put it in quotes, or put a space after the comma.")
    return [entry for match in matches if (entry := " ".join(trimmed(match[match.lastindex or 0]).split()))]


def join_entries(entries: Iterable[str]) -> str:
    """Returns the text that `split_entries` reads as these. Its last comma tells it from a list's name."""

    def protected(entry: str) -> str:
        if re.fullmatch(r"[^\W\d][\w '|.-]*", entry):
            return entry
        return f"\u201c{entry}\u201d" if '"' in entry else f'"{entry}"'

    return ", ".join(map(protected, entries)) + ","


def read_entries(path: Path) -> list[str]:
    """Reads a JSON list, a table with a column of words, or lines. docs/files.md has the rules."""
    text = read_text(path)
    with explained(str(path)):
        is_list = _as_list(trimmed(text)) is not None
    entries = split_entries(text) if is_list else _of_table(path, text) or _of_lines(path, text)
    require(entries, f"{path} has no words. Write one on each line.")
    require(len(entries) <= MOST_ENTRIES, f"{path} is over the limit of {MOST_ENTRIES:,} entries. Use a part of it.")
    return entries


def entries_or_file(typed: str) -> list[str]:
    """Reads the file of this name, or else the text itself."""
    if exists(typed) and not Path(typed).is_dir():
        return read_entries(Path(typed))
    require(not _LIKE_A_PATH.fullmatch(typed), f"There is no file {typed}. To give that text, put a comma after it.")
    return typed_entries(typed)


def typed_entries(typed: str) -> list[str]:
    """Splits a text, and refuses one that has only separators."""
    entries = split_entries(typed)
    require(
        entries or not typed.strip("[] \t\r\n"),
        f"""{typed!r} has only separators. To give one as an entry, put it in quotes, as in '",", ";"'.""",
    )
    return entries


def _as_list(text: str) -> list[str] | None:
    """Reads JSON or a Python literal. Returns None for any other text, and refuses data that is no list of words."""
    if text[:1] + text[-1:] not in ("[]", "()", "{}") and not _LIKE_JSON.match(text):
        return None
    data = _parsed(text)
    if data is None and "\n" in text:  # JSON Lines.
        lines = [_parsed(line.strip()) for line in text.splitlines() if line.strip()]
        data = lines if all(isinstance(line, list | dict) for line in lines) else None
    if not isinstance(data, list | tuple | set | dict):
        require(not _LIKE_JSON.match(text), f"This looks like JSON, but is not valid. {_GIVE_A_LIST}")
        return None
    return [word.encode("utf-16", "surrogatepass").decode("utf-16") for word in _words_in(data)]


def _parsed(text: str) -> object:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(text)
    return None


def _words_in(data: Collection[object]) -> list[str]:
    """Takes words, alone or each with numbers. Lists of clichés are published with a weight beside each."""
    if isinstance(data, dict):
        has_only_numbers = all(isinstance(value, int | float) for value in data.values())
        require(
            has_only_numbers, f"This holds JSON objects, in which it is not clear what the words are. {_GIVE_A_LIST}"
        )
        return list(map(str, data))
    words = []
    for item in sorted(data, key=str) if isinstance(data, set) else data:
        parts = item if isinstance(item, list | tuple) else [item]
        texts = [part for part in parts if isinstance(part, str)]
        numbers = [part for part in parts if isinstance(part, int | float)]
        found = texts or numbers
        require(
            len(found) == 1 and len(texts) + len(numbers) == len(parts),
            f"The list has the item {item!r:.60}, which is not one word or phrase. {_GIVE_A_LIST}",
        )
        words.append(str(found[0]))
    return words


def _of_table(path: Path, text: str) -> list[str] | None:
    """Reads a table, or returns None for a file of lines.

    A file that is not named as a table must have a header with `word` and another column.
    """
    if not is_table(path) and not re.search(
        r'(?im)^(?=[^,;\t\n]*[,;\t])(.*[,;\t])? *"?words?"? *([,;\t]|\r?$)', text[:2000]
    ):
        return None
    top = [simple_name(line.strip('",;\t')) for _, line in numbered_lines(path, text)[:1]]
    has_columns = bool(re.search(r"[^\s,;][,;\t]+ *[^\s,;]", text))
    names = _HEADERS if not is_table(path) else _COLUMNS if has_columns else ()
    _, header, rows = parse_table(path, text, names)
    if header and (rows or is_table(path)) and sum(map(bool, header)) > 1:
        places = [place for place, name in enumerate(header) if simple_name(name) in names]
        require(len(places) == 1, f"{path}: {len(places)} columns could hold the words. Keep one, and name it word.")
        require(rows, f"{path} has a header and no rows. If that line is the list, name the file .txt.")
        return [entry for _, cells in rows for cell in cells[places[0] :][:1] for entry in _of_cell(cell)]
    if not is_table(path):
        return None
    rows = parse_table(path, text, ())[2]
    return _of_bare_table(path, rows[1:] if len(rows) > 1 and top[0] in _HEADERS else _below_heading(rows))


def _below_heading(rows: Rows) -> Rows:
    """Drops a title and a header above the rows.

    A header further down counts only where a blank row parts it from a title.
    """
    for at, (line, cells) in enumerate(rows[1:-1][:3], start=1):
        if simple_name("".join(cells)) in _HEADERS and line > rows[at - 1][0] + 1:
            return rows[at + 1 :]
    return rows


def _of_bare_table(path: Path, rows: Rows) -> list[str]:
    wide = [line for line, cells in rows if sum(map(bool, cells)) > 1]
    require(
        len(rows) < 2 or not wide,
        f"{path}, line {min(wide, default=0)}: this has several cells. Name the column of words `word` in a header, "
        "or put an entry that holds a comma in double quotes.",
    )
    return [entry for _, cells in rows for cell in cells for entry in _of_cell(cell)]


def _of_cell(cell: str) -> list[str]:
    """Returns the entries in a cell.

    The table's own quotes have protected any separator in a cell, but a line break parts two entries.
    """
    lines = filter(None, (_MARKER.sub("", trimmed(line)) for line in cell.split("\n")))
    return [
        " ".join(re.sub(f"^(?:{_QUOTED})$", lambda match: match[match.lastindex or 0], each).split()) for each in lines
    ]


def _of_lines(path: Path, text: str) -> list[str]:
    entries: dict[int, list[str]] = {}
    skipped = 0
    goes_on = False
    for number, line in numbered_lines(path, text):
        line = trimmed(line)
        line = line if line == "#" else _MARKER.sub("", _COMMENT.sub("", line).rstrip())
        if not line or (line.endswith(":") and " " in line):
            skipped += 1
            continue
        where = f"{path}, line {number}"
        require(
            not re.fullmatch(r"\w+:", line),
            f"{where}: {line!r} may be a title or an entry. Put `# ` before a title, or quotes around an entry.",
        )
        try:
            entries[number] = split_entries(line)
        except JaxctrlError as error:
            raise JaxctrlError(f"{where}: {error}") from None
        goes_on |= len(entries[number]) > 1 and line[-1] in _SEPARATORS
    several = [number for number, own in entries.items() if len(own) > 1]
    require(
        goes_on or not 0 < 2 * len(several) <= len(entries),
        f"{path}, line {min(several, default=0)}: this may be one entry or several, since other lines have one each. "
        "Put it in double quotes, or give each entry a line.",
    )
    for number, own in list(entries.items())[:2]:
        if len(own) == 1 and simple_name(own[0]) in _HEADERS:
            logger.warning("%s, line %d is read as an entry. If it is a header, name the file .csv.", path, number)
    if skipped:
        logger.info("%s: %d line(s) are comments or titles, and are skipped.", path, skipped)
    return [entry for own in entries.values() for entry in own]
