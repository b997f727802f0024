"""Texts with blanks, and filling those of any length through overlapping windows."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.errors import require
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID, Vocabulary, tokenize

BLANK = "___"


class Template(NamedTuple):
    """`pieces` is the text around the blanks, exactly as it was typed."""

    pieces: list[str]
    tokens: Int[np.ndarray, "length"]
    blank: Bool[np.ndarray, "length"]
    unknown: list[str]

    @classmethod
    def parse(cls, text: str, vocabulary: Vocabulary) -> Self:
        require(BLANK in text, f"{_shown(text)!r} has no blank. Write {BLANK} for each token to fill in.")
        return cls.of(text, vocabulary)

    @classmethod
    def of(cls, text: str, vocabulary: Vocabulary) -> Self:
        """It may have no blank."""
        require(
            all(len(run) % len(BLANK) == 0 for run in re.findall(f"{BLANK}_*", text)),
            f"{_shown(text)!r} has a blank of the wrong length. Write exactly three underscores for each token.",
        )
        pieces, tokens, unknown = text.split(BLANK), [], []
        for piece in pieces:
            for line in piece.split("\n"):
                words = tokenize(line, vocabulary.split)
                ids = vocabulary.encode(words)
                unknown += [word for word, index in zip(words, ids, strict=True) if index == UNKNOWN_ID]
                tokens += [*ids, END_ID]
            tokens[-1] = -1
        array = np.array(tokens[:-1], int)
        return cls(pieces, array.clip(min=0), array < 0, unknown)

    def written(self, fills: Sequence[str], separator: str) -> str:
        """Blanks that touch each other get the separator between them."""
        pieces = [piece or separator for piece in self.pieces[1:-1]] + self.pieces[-1:]
        return self.pieces[0] + "".join(fill + piece for fill, piece in zip(fills, pieces, strict=True))


def _shown(text: str) -> str:
    return text if len(text) <= 60 else text[:60] + "..."


WindowFn = Callable[[Int[np.ndarray, "rows window"], Bool[np.ndarray, "window"], int], Int[np.ndarray, "rows window"]]


def fill_in_windows(
    fill_window: WindowFn, tokens: Int[np.ndarray, "length"], blank: Bool[np.ndarray, "length"], rows: int, window: int
) -> Int[np.ndarray, "rows length"]:
    """Fills from left to right. Away from the text's ends, each fill sees a quarter window on both sides.

    A short text is padded with blanks, whose fills are dropped. `fill_window` also gets the window's start.
    """
    length, margin = len(tokens), window // 4
    padding = (0, max(window - length, 0))
    filled, pending = (np.tile(np.pad(tokens, padding), (rows, 1)), np.pad(blank, padding, constant_values=True))
    last_start = len(pending) - window
    while pending[:length].any():
        start = int(np.clip(pending.argmax() - window // 2, 0, last_start))
        span = slice(start, start + window)
        filled[:, span] = fill_window(filled[:, span], pending[span], start)
        pending[: start + window - (margin if start < last_start else 0)] = False
    return filled[:, :length]
