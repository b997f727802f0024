"""Texts with blanks, each of which takes some whole words, one of some choices, or what a pattern matches."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxctrl.errors import require
from jaxctrl.io.tables import is_json, is_table, parse_records, simple_name
from jaxctrl.io.text import numbered_lines, read_text, trimmed
from jaxctrl.settings import Values

BLANK = "___"
MOST_WORDS = 50

_BLANK = re.compile(r"___(\{/.*?/\}|\{[^{}]*\})?")
_COUNTS = re.compile(r"\{ *(\d{1,6}) *(?:, *(\d{1,6}) *)?\}", re.ASCII)


class Blank(NamedTuple):
    """A blank, which takes `fewest` to `most` words unless it has a pattern."""

    fewest: int
    most: int
    pattern: str | None = None

    @classmethod
    def parse(cls, braces: str, shown: str) -> Self:
        """Reads what stands in braces after a blank."""
        inside = braces[1:-1]
        if len(inside) > 2 and inside[0] == inside[-1] == "/":
            return cls(1, 1, inside[1:-1])
        if "|" in inside:
            choices = [choice.strip() for choice in inside.split("|")]
            require(all(choices), f"{shown} has an empty choice in ___{braces}. Write it like ___{{cat|dog}}.")
            return cls(1, 1, "|".join(map(re.escape, choices)))
        match = _COUNTS.fullmatch(braces)
        fewest, most = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        require(
            1 <= fewest <= most <= MOST_WORDS,
            f"{shown} has ___{braces}. Write the fewest and the most words, up to {MOST_WORDS}, like ___{{2,6}}; "
            "choices, like ___{cat|dog}; or a pattern, like ___{/[0-9]+/}.",
        )
        return cls(fewest, most)


class Gap(NamedTuple):
    """Blanks with single spaces between them. It writes the `space` before it, since a word's token holds that."""

    space: str
    blanks: tuple[Blank, ...]
    text_after: str

    @property
    def fewest(self) -> int:
        """The fewest words that its blanks take together."""
        return sum(blank.fewest for blank in self.blanks)

    @property
    def most(self) -> int:
        """The most."""
        return sum(blank.most for blank in self.blanks)

    @property
    def has_patterns(self) -> bool:
        """Whether any of its blanks has a pattern."""
        return any(blank.pattern for blank in self.blanks)


class Template(NamedTuple):
    """A text with blanks. `pieces` is the text around them, exactly as it was typed."""

    pieces: tuple[str, ...]
    blanks: tuple[Blank, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads three underscores as a blank. Blanks that touch each other have an empty piece between them."""
        require(isinstance(text, str), f"A template is a string, not {text!r:.60}.")
        shown = repr(text if len(text) <= 60 else text[:60] + "...")
        parts = _BLANK.split(text)
        pieces = parts[::2]
        require(len(pieces) > 1, f"{shown} has no blank. Write ___ for a word, or ___{{2,6}} for two to six.")
        require(
            not any(piece.startswith("_") for piece in pieces[1:]),
            f"{shown} has a blank of the wrong length. Write exactly three underscores, or ___{{2}} for two words.",
        )
        return cls(tuple(pieces), tuple(Blank.parse(braces or "{1}", shown) for braces in parts[1::2]))

    @property
    def has_patterns(self) -> bool:
        """Whether any blank has a pattern."""
        return any(gap.has_patterns for gap in self.gaps)

    @property
    def opening(self) -> str:
        """The text before the first gap."""
        return self.pieces[0].removesuffix(" ")

    @property
    def gaps(self) -> list[Gap]:
        """Its runs of blanks."""
        starts = [index for index in range(len(self.blanks)) if index == 0 or self.pieces[index] not in ("", " ")]
        return [
            Gap(
                " " * self.pieces[start].endswith(" "),
                self.blanks[start:end],
                self.pieces[end].removesuffix(" " if end < len(self.blanks) else ""),
            )
            for start, end in itertools.pairwise([*starts, len(self.blanks)])
        ]

    def written(self, fills: Sequence[str], separator: str = " ") -> str:
        """Blanks that touch each other get the separator between them."""
        pieces = [*(piece or separator for piece in self.pieces[1:-1]), self.pieces[-1]]
        return self.pieces[0] + "".join(fill + piece for fill, piece in zip(fills, pieces, strict=True))


def read_templates(path: Path) -> list[Values]:
    """Reads one a line, less the spaces around it; or JSON Lines or a table with a `template`."""
    text = read_text(path)
    if is_json(path, text) or is_table(path):
        records: list[Any] = parse_records(path, text, ("template", "templates"))
        records = [
            (
                line,
                {
                    "template" if simple_name(name) in ("template", "templates") else name: value
                    for name, value in fields.items()
                },
            )
            for line, fields in records
        ]
    else:
        records = [(line, {"template": trimmed(typed)}) for line, typed in numbered_lines(path, text)]
    require(records, f"{path} has no templates. Write one on each line.")
    for line, record in records:
        require(
            BLANK in str(record.get("template")),
            f"{path}, line {line} has no template with a blank. Write ___ for a word.",
        )
    return [record for _, record in records]
