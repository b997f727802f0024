"""A corpus as token ids, and the windows that are cut from it."""

import functools
import hashlib
import json
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxctrl.errors import require
from jaxctrl.files.corpora import Lines, read_corpus, read_texts
from jaxctrl.pipelines.maskgan.settings import RunSettings
from jaxctrl.pipelines.maskgan.vocabulary import (
    END,
    END_ID,
    UNKNOWN,
    UNKNOWN_ID,
    Vocabulary,
    choose_split,
    tokenize,
)

logger = logging.getLogger(__name__)

_HELD_OUT_ONE_IN = 20

Batch = tuple[Int[np.ndarray, "rows length"], Int[np.ndarray, "rows"]]


class Split(NamedTuple):
    """One row for each line, or a single long row for a stream; and each row's label."""

    tokens: Int[np.ndarray, "rows length"]
    labels: Int[np.ndarray, "rows"]

    def windows(self, length: int, most: int | None = None) -> Batch:
        """Whole windows in order, or `most` of them evenly spaced."""
        each = self.tokens.shape[1] // length
        tokens, labels = self.tokens[:, : each * length].reshape(-1, length), np.repeat(self.labels, each)
        count = min(most or len(tokens), len(tokens))
        chosen = np.arange(count) * len(tokens) // count
        return tokens[chosen], labels[chosen]

    def batch(self, seed: tuple[int, ...], index: int, rows: int, length: int) -> Batch:
        """Batch number `index` of an endless series of shuffled epochs, so the step is the data cursor."""
        row_count, row_length = self.tokens.shape
        length = min(length, row_length)
        each = max(row_length // length - 1, 1)
        tokens, labels = np.empty((rows, length), np.int32), np.empty(rows, np.int32)
        for slot in range(rows):
            epoch, place = divmod(index * rows + slot, row_count * each)
            order, shift = _epoch((*seed, epoch), row_count * each, row_length - each * length)
            row, window = divmod(order[place], each)
            tokens[slot], labels[slot] = (
                self.tokens[row, shift + window * length :][:length],
                self.labels[row],
            )
        return tokens, labels


@functools.lru_cache(maxsize=4)
def _epoch(seed: tuple[int, ...], windows: int, slack: int) -> tuple[np.ndarray, int]:
    """The order of the windows, and a shift that cuts a stream at new places in each epoch."""
    rng = np.random.default_rng(seed)
    return rng.permutation(windows), int(rng.integers(slack + 1))


class Corpus(NamedTuple):
    vocabulary: Vocabulary
    layout: str
    train: Split
    valid: Split

    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps([self.vocabulary.tokens, self.vocabulary.labels]).encode())
        for array in (*self.train, *self.valid):
            digest.update(array.astype("<i4").tobytes())
        return digest.hexdigest()


def load_corpus(source: str, valid: str | Path | None, settings: RunSettings) -> Corpus:
    train_lines, valid_lines = read_corpus(source)
    valid_lines = read_texts(Path(valid)) if valid else valid_lines
    layout = settings.layout if settings.layout != "auto" else "lines" if train_lines.labels else "stream"
    require(layout == "lines" or not train_lines.labels, f'{source} has labels, which need layout = "lines".')
    split, labels = choose_split(train_lines.texts, settings.unit), train_lines.labels or []
    train_texts = _tokenized(train_lines, split, layout, settings.window)
    train_labels = train_lines.labels
    if valid_lines is None:
        logger.info("One part in %d of %s is held out for validation.", _HELD_OUT_ONE_IN, source)
        (train_texts, train_labels), (valid_texts, valid_labels) = _hold_out(
            train_texts, train_labels, layout
        )
    else:
        valid_texts, valid_labels = (
            _tokenized(valid_lines, split, layout, settings.window),
            valid_lines.labels,
        )
    vocabulary = Vocabulary.build(train_texts, split, settings.vocab_size, labels)
    require(len(vocabulary.tokens) > END_ID + 1, f"{source} has no words to learn from. Give a longer text.")
    train = _encoded(train_texts, train_labels, vocabulary, settings.window, source)
    left_out = np.sum(train.tokens == UNKNOWN_ID) - sum(text.count(UNKNOWN) for text in train_texts)
    if left_out:
        hint = " For text without spaces, use --unit char." if 2 * left_out > train.tokens.size else ""
        logger.warning(
            "%d of %d training tokens lie outside vocab_size, and become %s.%s",
            left_out,
            train.tokens.size,
            UNKNOWN,
            hint,
        )
    valid_source = valid_lines.source if valid_lines else f"The held-out part of {source}"
    return Corpus(
        vocabulary,
        layout,
        train,
        _encoded(valid_texts, valid_labels, vocabulary, settings.window, valid_source),
    )


def load_split(path: Path, vocabulary: Vocabulary, layout: str, window: int) -> Split:
    lines = read_texts(path)
    return _encoded(
        _tokenized(lines, vocabulary.split, layout, window), lines.labels, vocabulary, window, str(path)
    )


def _tokenized(lines: Lines, split: str, layout: str, window: int) -> list[list[str]]:
    if layout == "stream":
        return [[token for text in lines.texts for token in (*tokenize(text, split), END)]]
    texts, cut = [], 0
    for text in lines.texts:
        tokens = tokenize(text, split)
        cut += len(tokens) > window
        texts.append(tokens[:window])
    if cut:
        logger.warning(
            "%d of the %d lines of %s are cut to the window of %d tokens.",
            cut,
            len(texts),
            lines.source,
            window,
        )
    return texts


_Part = tuple[list[list[str]], list[str] | None]


def _hold_out(texts: list[list[str]], labels: list[str] | None, layout: str) -> tuple[_Part, _Part]:
    """The end of a stream; or evenly spaced lines, since a file may be sorted by label."""
    if layout == "stream":
        boundary = len(texts[0]) - len(texts[0]) // _HELD_OUT_ONE_IN
        return ([texts[0][:boundary]], None), ([texts[0][boundary:]], None)

    def part(held_out: bool) -> _Part:
        rows = [row for row in range(len(texts)) if ((row + 1) % _HELD_OUT_ONE_IN == 0) == held_out]
        return [texts[row] for row in rows], labels and [labels[row] for row in rows]

    return part(held_out=False), part(held_out=True)


def _encoded(
    texts: list[list[str]], labels: list[str] | None, vocabulary: Vocabulary, window: int, source: str
) -> Split:
    longest = max(map(len, texts), default=0)
    is_stream = len(texts) == 1 and texts[0][-1:] == [END]
    require(
        texts and (longest >= window or not is_stream),
        f"{source} does not fill one window of {window} tokens. Give more text, a --valid file or a smaller window.",
    )
    require(
        labels or not vocabulary.labels, f"{source} has no labels, but the model has. Write label<TAB>text."
    )
    tokens = np.full((len(texts), max(longest, window)), END_ID, np.int32)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text)] = vocabulary.encode(text)
    label_ids = [vocabulary.label_id(label) for label in labels] if labels else [0] * len(texts)
    return Split(tokens, np.array(label_ids, np.int32))
