"""A corpus as token ids, and the windows that are cut from it."""

import functools
import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jaxctrl.errors import require
from jaxctrl.maskgan.data.corpora import Lines, read_corpus, read_texts
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import END, END_ID, UNKNOWN, UNKNOWN_ID, Vocabulary, choose_split, tokenize
from jaxctrl.maskgan.training.settings import RunSettings

logger = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 20
_PRIOR_USES = 20

Batch = tuple[Int[np.ndarray, "rows length"], Int[np.ndarray, "rows"]]


class Split(NamedTuple):
    """One row for each line, or a single long row for a stream; and each row's label."""

    tokens: Int[np.ndarray, "rows length"]
    labels: Int[np.ndarray, "rows"]

    def windows(self, length: int, most: int | None = None) -> Batch:
        """Returns whole windows in order, or `most` of them evenly spaced."""
        each = self.tokens.shape[1] // length
        tokens = self.tokens[:, : each * length].reshape(-1, length)
        labels = np.repeat(self.labels, each)
        count = min(most or len(tokens), len(tokens))
        chosen = np.arange(count) * len(tokens) // count
        return tokens[chosen], labels[chosen]

    def label_evidence(self, vocab_size: int, labels: int) -> Float[np.ndarray, "labels vocab"]:
        """Returns the log of how much likelier each word is under a label than in all. Rare words get little."""
        counts = np.stack(
            [np.bincount(self.tokens[self.labels == label].ravel(), minlength=vocab_size) for label in range(labels)]
        )
        counts[:, [UNKNOWN_ID, END_ID]] = 0
        expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / max(counts.sum(), 1)
        return np.log((counts + _PRIOR_USES) / (expected + _PRIOR_USES)).astype(np.float32)

    def batch(self, seed: tuple[int, ...], index: int, rows: int, length: int) -> Batch:
        """Returns batch number `index` of an endless series of shuffled epochs, so the step is the data cursor."""
        row_count, row_length = self.tokens.shape
        length = min(length, row_length)
        each = max(row_length // length - 1, 1)
        tokens = np.empty((rows, length), np.int32)
        labels = np.empty(rows, np.int32)
        for slot in range(rows):
            epoch, place = divmod(index * rows + slot, row_count * each)
            order, shift = _epoch((*seed, epoch), row_count * each, row_length - each * length)
            row, window = divmod(order[place], each)
            tokens[slot] = self.tokens[row, shift + window * length :][:length]
            labels[slot] = self.labels[row]
        return tokens, labels

    def consecutive_batch(self, seed: tuple[int, ...], index: int, rows: int, length: int) -> Batch:
        """Returns batch number `index` of a stream that is read in a circle. Each row goes on from the batch before."""
        (stream,) = self.tokens
        starts = np.random.default_rng(seed).integers(len(stream)) + np.arange(rows) * len(stream) // rows
        places = starts[:, None] + index * length + np.arange(length)
        return stream.take(places, mode="wrap"), np.zeros(rows, np.int32)


@functools.lru_cache(maxsize=4)
def _epoch(seed: tuple[int, ...], windows: int, slack: int) -> tuple[np.ndarray, int]:
    """Returns the order of the windows, and a shift that cuts a stream at new places in each epoch."""
    rng = np.random.default_rng(seed)
    return rng.permutation(windows), int(rng.integers(slack + 1))


class Corpus(NamedTuple):
    """A vocabulary, and the texts for training and validation as its ids."""

    vocabulary: Vocabulary
    layout: str
    train: Split
    valid: Split

    def digest(self) -> str:
        """Hashes all of it."""
        digest = hashlib.sha256(json.dumps([self.vocabulary.tokens, self.vocabulary.labels]).encode())
        for array in (*self.train, *self.valid):
            digest.update(array.astype("<i4").tobytes())
        return digest.hexdigest()


def load_corpus(
    source: str, valid: str | Path | None, settings: RunSettings, known: Vocabulary | None = None
) -> Corpus:
    """Reads and numbers a corpus. A run that has begun splits its text as for the vocabulary that it has `known`."""
    train_lines, valid_lines = read_corpus(source, bool(known.labels) if known else None)
    valid_lines = read_texts(Path(valid), bool(train_lines.labels)) if valid else valid_lines
    layout = settings.layout if settings.layout != "auto" else "lines" if train_lines.labels else "stream"
    require(layout == "lines" or not train_lines.labels, f'{source} has labels, which need layout = "lines".')
    labels = train_lines.labels or []
    subwords = Subwords.of(settings.model, labels) if settings.model else None
    split = known.split if known and not isinstance(known, Subwords) else choose_split(train_lines.texts, settings.unit)
    tokenize_fn = subwords.tokenize if subwords else functools.partial(tokenize, split=split)
    train = _Tokenized.of(train_lines, tokenize_fn, layout, settings.window)
    if valid_lines is None:
        logger.info("One part in %d of %s is held out for validation.", HELD_OUT_ONE_IN, source)
        train, held_out = train.divided()
    else:
        held_out = _Tokenized.of(valid_lines, tokenize_fn, layout, settings.window)
    vocabulary = subwords or Vocabulary.build(train.texts, split, settings.vocab_size, labels)
    require(len(vocabulary.tokens) > END_ID + 1, f"{source} has no words to learn from. Give a longer text.")
    corpus = Corpus(vocabulary, layout, train.encoded(vocabulary), held_out.encoded(vocabulary))
    total = int(np.sum(corpus.train.tokens != END_ID))
    if (left_out := np.sum(corpus.train.tokens == UNKNOWN_ID) - sum(text.count(UNKNOWN) for text in train.texts)) > 0:
        hint = " For text without spaces, use --unit char." if 4 * left_out > total else ""
        logger.warning(
            "%d of %d training tokens lie outside vocab_size, and become %s.%s", left_out, total, UNKNOWN, hint
        )
    return corpus


def load_split(path: Path, vocabulary: Vocabulary, layout: str, window: int) -> Split:
    """Reads a file as ids of a vocabulary."""
    lines = read_texts(path, bool(vocabulary.labels))
    return _Tokenized.of(lines, vocabulary.tokenize, layout, window).encoded(vocabulary)


class _Tokenized(NamedTuple):
    """Texts as tokens. A stream is a single text, with the end marker after each line."""

    source: str
    texts: list[list[str]]
    labels: list[str] | None
    is_stream: bool
    window: int

    @classmethod
    def of(cls, lines: Lines, tokenize_fn: Callable[[str], list[str]], layout: str, window: int) -> Self:
        if layout == "stream":
            stream = [token for text in lines.texts for token in (*tokenize_fn(text), END)]
            return cls(lines.source, [stream], lines.labels, True, window)
        texts = [tokenize_fn(text)[: window + 1] for text in lines.texts]
        if cut := sum(len(text) > window for text in texts):
            logger.warning(
                "%d of the %d lines of %s are cut to the window of %d tokens.", cut, len(texts), lines.source, window
            )
        return cls(lines.source, [text[:window] for text in texts], lines.labels, False, window)

    def divided(self) -> tuple["_Tokenized", "_Tokenized"]:
        """Holds out the end of a stream; or evenly spaced lines, since a file may be sorted by label."""

        def part(held_out: bool) -> "_Tokenized":
            if self.is_stream:
                (stream,) = self.texts
                boundary = len(stream) - len(stream) // HELD_OUT_ONE_IN
                return self._replace(texts=[stream[boundary:] if held_out else stream[:boundary]])
            rows = [row for row in range(len(self.texts)) if ((row + 1) % HELD_OUT_ONE_IN == 0) == held_out]
            labels = self.labels and [self.labels[row] for row in rows]
            return self._replace(texts=[self.texts[row] for row in rows], labels=labels)

        return part(held_out=False), part(held_out=True)._replace(source=f"The held-out part of {self.source}")

    def encoded(self, vocabulary: Vocabulary) -> Split:
        length = len(self.texts[0]) if self.is_stream else self.window
        require(
            self.texts and length >= self.window,
            f"{self.source} does not fill one window of {self.window} tokens. "
            "Give more text, a --valid file or a smaller window.",
        )
        tokens = np.full((len(self.texts), length), END_ID, np.int32)
        for row, text in zip(tokens, self.texts, strict=True):
            row[: len(text)] = vocabulary.encode(text)
        labels = [vocabulary.label_id(label) for label in self.labels] if self.labels else [0] * len(tokens)
        return Split(tokens, np.array(labels, np.int32))
