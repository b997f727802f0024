"""A model's tokens, as automata read them."""

import bisect
import functools
import re
import weakref
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.matching import MARK, is_in_word, marked
from jaxctrl.core.decoding.endings import TokenKind
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.spelling import token_bytes

_STRAYS = "".join(map(chr, range(0xDC80, 0xDD00)))
_CONTINUATIONS = _STRAYS[:0x40]
_COMMON_MARKS = (".", ",", "\n")
_COMMON_RANK = 5
_LONE_BYTE_RANK = 1000
_FIRST_RANK = 10
_WORD_OR_MARK = re.compile(r" [^\W\d_]+|[A-Z][a-z]*|[.,;:!?\n]")
_COMMON_TOKENS = 4096
_KINDS = {
    TokenKind.BEGINS_WITH_SPACE: re.compile(r"\s"),
    TokenKind.IS_BLANK: re.compile(r"\s+\Z"),
    TokenKind.BREAKS_A_LINE: re.compile(r".*\n"),
    TokenKind.ENDS_A_SENTENCE: re.compile(r"[\"')]?[.!?\u3002\uff01\uff1f][\"')\u201d]?\s*\Z"),
    TokenKind.PROLONGS_A_SENTENCE: re.compile(r" ?[,;:(\u2013\u2014]| -"),
    TokenKind.SPELLS_NULL: re.compile(r" ?(?:null|n\Z|nu\Z|nul\Z)"),
}


def is_stray(character: str) -> bool:
    """Tells whether this is a byte of a character that tokens split, as `surrogateescape` writes it."""
    return _STRAYS[0] <= character <= _STRAYS[-1]


def beginnings_of_characters(characters: Iterable[str]) -> set[bytes]:
    """Returns the bytes that begin one of these characters, and do not finish it."""
    return {code[:end] for code in map(str.encode, characters) for end in range(1, len(code))}


class Vocabulary:
    """A model's tokens. `texts` has each one's characters, with a stray for each byte of one that it splits.

    `codes` holds their indices in `characters`, end to end.
    """

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self.texts = [spelling.decode(errors="surrogateescape") for spelling in spellings]
        points = np.frombuffer("".join(self.texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        distinct, self.codes = np.unique(points, return_inverse=True)
        self.characters = [chr(point) for point in distinct]
        self.lengths = np.array([len(text) for text in self.texts])
        self.starts = self.lengths.cumsum() - self.lengths
        in_word = np.array([is_in_word(each) for each in self.characters])[self.codes]
        outside = np.concatenate([[0], np.cumsum(~in_word)])
        self.is_in_word = (outside[self.starts + self.lengths] == outside[self.starts]) & (self.lengths > 0)
        self.is_boundary = (self.lengths > 0) & ~np.append(in_word, False)[self.starts]

    @functools.cached_property
    def unigram(self) -> Float[np.ndarray, "vocab"]:
        """Each token's chance by Zipf's law, since a byte-pair vocabulary is in order of frequency."""
        ranks = np.where(self.lengths > 1, _FIRST_RANK + np.cumsum(self.lengths > 1), _LONE_BYTE_RANK)
        ranks[[text in _COMMON_MARKS for text in self.texts]] = _COMMON_RANK
        return 1 / ranks / (1 / ranks).sum()

    @functools.cached_property
    def common(self) -> Int[np.ndarray, "common"]:
        """The tokens that a bigram knows: the commonest of those that begin a word or are a mark, in that order."""
        ranked = np.argsort(-self.unigram, kind="stable").tolist()
        fitting = [token for token in ranked if _WORD_OR_MARK.fullmatch(self.texts[token])]
        return np.array(fitting[:_COMMON_TOKENS] or ranked[:1], np.int32)

    @functools.cached_property
    def kinds(self) -> Int[np.ndarray, "vocab"]:
        """The `TokenKind` of each token."""
        kinds = np.zeros(len(self.texts), np.int32)
        for kind, pattern in _KINDS.items():
            kinds[[token for token, text in enumerate(self.texts) if pattern.match(text)]] |= kind.value
        return kinds

    @functools.cached_property
    def closers(self) -> list[int]:
        """The tokens that only go on with a character."""
        return [token for token, text in enumerate(self.texts) if text and not text.strip(_CONTINUATIONS)]

    @functools.cached_property
    def straddles(self) -> Bool[np.ndarray, "vocab"]:
        """The tokens that finish one character and go on to another."""
        result = np.array([bool(text) and text[0] in _CONTINUATIONS for text in self.texts])
        result[self.closers] = False
        return result

    @functools.cached_property
    def unfinished(self) -> dict[int, bytes]:
        """The bytes of the character that a token leaves open."""
        ends = {
            token: text[len(text.rstrip(_STRAYS)) :]
            for token, text in enumerate(self.texts)
            if text and is_stray(text[-1])
        }
        return {token: end.encode(errors="surrogateescape") for token, end in ends.items()}

    @functools.cached_property
    def index(self) -> "Index":
        """Finds tokens by their marked text."""
        return Index([marked(text.rstrip(_STRAYS)) for text in self.texts])


class Index:
    """Finds inputs by their marked text. They are numbered from `first`."""

    def __init__(self, texts: Sequence[str], first: int = 0) -> None:
        self.texts = texts
        self.spelt: dict[str, list[int]] = {}
        for number, text in enumerate(texts, start=first):
            self.spelt.setdefault(text, []).append(number)
        self._sorted = sorted(text for text in self.spelt if MARK in text)
        self._heads = {text.partition(MARK)[0] for text in self._sorted}

    def beginning_with(self, start: str) -> list[int]:
        """Returns the inputs that begin with a text, which has a mark."""
        if start.partition(MARK)[0] not in self._heads:
            return []
        first = bisect.bisect_left(self._sorted, start)
        last = bisect.bisect_left(self._sorted, start + chr(0x10FFFF), first)
        return [number for text in self._sorted[first:last] for number in self.spelt[text]]


_KNOWN = weakref.WeakKeyDictionary[Pretrained, Vocabulary]()


def vocabulary_of(pretrained: Pretrained) -> Vocabulary:
    """Returns a model's vocabulary, which is made once."""
    if pretrained not in _KNOWN:
        _KNOWN[pretrained] = Vocabulary(token_bytes(pretrained))
    return _KNOWN[pretrained]
