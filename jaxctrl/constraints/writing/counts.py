"""Counts, as users write them: `words=40..60`, `"war"=2..` or `/[0-9]+/=..3`."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxctrl.constraints.matching import marked
from jaxctrl.errors import JaxctrlError, require

UNITS = ("bullets", "paragraphs", "lines", "sentences", "words")
TEXT = "text"
PATTERN = "pattern"

MOST_COUNTS = 16
LARGEST_COUNT = 100_000
_LONGEST_SOURCE = 200

_COUNT = re.compile(
    r"""\s*(?: (?P<unit>\w+) | ["'\u201c\u2018](?P<text>.+?)["'\u201d\u2019] | /(?P<pattern>.+?)/ )
    \s*=\s* (?P<least>[0-9]{1,9})? \s* (?P<range>\.\.\.?|\u2026|(?<=[0-9\s])[-\u2013])? \s* (?P<most>[0-9]{1,9})?
    [ \t]*(?:[,;\n](?![0-9])|$)""",
    re.VERBOSE | re.DOTALL,
)
_REMEDY = """Write it like words=40..60, bullets=3, sentences=..2, '"war"=2..' or '/[0-9]+/=1'."""


class Count(NamedTuple):
    """How many of something a text has. `source` is the text or the pattern, if the `unit` is one of those."""

    unit: str
    source: str
    least: int
    most: int | None

    def __str__(self) -> str:
        unit = {TEXT: f'"{self.source}"', PATTERN: f"/{self.source}/"}.get(self.unit, self.unit)
        if self.least == self.most:
            return f"{unit}={self.least}"
        return f"{unit}={self.least or ''}..{'' if self.most is None else self.most}"


def parse_counts(typed: Iterable[str]) -> tuple[Count, ...]:
    """Reads texts that each hold one or more counts. Two of one unit must both hold."""
    by_unit: dict[tuple[str, str], Count] = {}
    for count in (count for text in typed for count in _counts_in(text)):
        earlier = by_unit.get(count[:2], count)
        least = max(earlier.least, count.least)
        most = min((each.most for each in (earlier, count) if each.most is not None), default=None)
        require(most is None or least <= most, f"The counts {earlier} and {count} contradict each other. Keep one.")
        by_unit[count[:2]] = count._replace(least=least, most=most)
    require(len(by_unit) <= MOST_COUNTS, f"At most {MOST_COUNTS} things can be counted. Leave some out.")
    return tuple(by_unit.values())


def _counts_in(text: str) -> Iterator[Count]:
    rest = text.strip()
    require(len(rest) <= 2 * MOST_COUNTS * _LONGEST_SOURCE, f"The count {rest!r:.40}... is too long. {_REMEDY}")
    while rest:
        match = _COUNT.match(rest)
        if not match or not (match["least"] or match["most"]) or (match["most"] and not match["range"]):
            raise JaxctrlError(f"{rest!r:.80} is not a count. {_REMEDY}")
        yield _count_of(match)
        rest = rest[match.end() :].strip()


def _count_of(match: re.Match[str]) -> Count:
    typed = match[0].strip(" \t\n,;")
    least = int(match["least"] or 0)
    most = int(match["most"]) if match["most"] else None if match["range"] else least
    require(most is None or least <= most, f"The count {typed} has its least above its most. Swap them.")
    require(max(least, most or 0) <= LARGEST_COUNT, f"The count {typed} is over {LARGEST_COUNT:,}. Lower it.")
    if word := match["unit"]:
        unit = word.lower().removesuffix("s") + "s"
        require(
            unit in UNITS,
            f"There is no unit {word!r}. Choose from {', '.join(UNITS)}; or to count that word, keep the shell from "
            f"""dropping its quotes: '"{word}"{typed[len(word) :]}'.""",
        )
        return Count(unit, "", least, most)
    source = match[TEXT] or match[PATTERN]
    require(len(source) <= _LONGEST_SOURCE, f"{source[:40]!r}... is over {_LONGEST_SOURCE} characters. Shorten it.")
    if match[PATTERN]:
        return Count(PATTERN, source, least, most)
    require(marked(source.strip()), f"The count {typed} quotes nothing visible. To count spaces, give a /pattern/.")
    return Count(TEXT, source.strip(), least, most)
