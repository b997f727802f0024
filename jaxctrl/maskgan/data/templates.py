"""A template as MaskGAN's tokens, and filling one of any length through overlapping windows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.errors import require
from jaxctrl.io.templates import Template
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID, Vocabulary


class Order(NamedTuple):
    """The samples of a template that have the same number of tokens in each blank, and the same `kind`."""

    template: Template
    template_index: int
    counts: tuple[int, ...]
    kind: int
    samples: list[int]


def counted(template: Template) -> Template:
    """Refuses a blank that is not a count of words."""
    require(
        not template.has_patterns,
        "MaskGAN's blanks take a number of words. For choices or a pattern, use `jaxctrl fill`.",
    )
    return template


def orders_of(templates: Sequence[Template], kinds: Sequence[int], seed: int, is_longest: bool) -> list[Order]:
    """Groups the samples. Each has one of the `kinds`, and draws its blanks' lengths unless it takes the longest."""
    groups: dict[tuple[int, tuple[int, ...], int], list[int]] = {}
    for index, template in enumerate(templates):
        fewest, most = np.transpose([blank[:2] for blank in counted(template).blanks])
        for sample, kind in enumerate(kinds):
            counts = most if is_longest else np.random.default_rng([seed, index, sample]).integers(fewest, most + 1)
            groups.setdefault((index, tuple(counts.tolist()), kind), []).append(sample)
    return [Order(templates[key[0]], *key, samples) for key, samples in groups.items()]


class Masked(NamedTuple):
    """A text's tokens, which of them are blank, and the words that the vocabulary lacks."""

    tokens: Int[np.ndarray, "length"]
    blank: Bool[np.ndarray, "length"]
    unknown: list[str]

    @classmethod
    def of(cls, pieces: Sequence[str], counts: Sequence[int], vocabulary: Vocabulary) -> Self:
        """Takes the text around the blanks, and the number of tokens in each blank."""
        tokens: list[int] = []
        unknown: list[str] = []
        for piece, count in zip(pieces, [*counts, 0], strict=True):
            for line in piece.split("\n"):
                words = vocabulary.tokenize(line)
                ids = vocabulary.encode(words)
                unknown += [word for word, index in zip(words, ids, strict=True) if index == UNKNOWN_ID]
                tokens += [*ids, END_ID]
            tokens[-1:] = [-1] * count
        array = np.array(tokens, int)
        return cls(array.clip(min=0), array < 0, unknown)


WindowFn = Callable[[Int[np.ndarray, "rows window"], Bool[np.ndarray, "window"], int], Int[np.ndarray, "rows window"]]


def fill_in_windows(
    fill_window: WindowFn, tokens: Int[np.ndarray, "length"], blank: Bool[np.ndarray, "length"], rows: int, window: int
) -> Int[np.ndarray, "rows length"]:
    """Fills from left to right. Away from the text's ends, each fill sees a quarter window on both sides.

    A short text is padded with blanks, whose fills are dropped. `fill_window` also gets the window's start.
    """
    length = len(tokens)
    margin = window // 4
    padding = (0, max(window - length, 0))
    filled = np.tile(np.pad(tokens, padding), (rows, 1))
    pending = np.pad(blank, padding, constant_values=True)
    last_start = len(pending) - window
    while pending[:length].any():
        start = int(np.clip(pending.argmax() - window // 2, 0, last_start))
        span = slice(start, start + window)
        filled[:, span] = fill_window(filled[:, span], pending[span], start)
        pending[: start + window - (margin if start < last_start else 0)] = False
    return filled[:, :length]
