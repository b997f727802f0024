"""Spelling tokens one after another, though a character may take several."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxctrl.models.pretrained import Pretrained

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_SHOWN_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"
_BYTES_THAT_LEAD_A_LETTER = range(0xC3, 0xE0)
_FIRST_UNSPACED = 0x0E00


def settled(pretrained: Pretrained, token_ids: Sequence[int]) -> str:
    """The part of the text that no later token can change."""
    end = len(token_ids)
    # SentencePiece reads a run of bytes as a whole: one bad byte spoils the characters before it too.
    while end and _BYTE_TOKEN.fullmatch(pretrained.tokenizer.convert_ids_to_tokens(token_ids[end - 1]) or ""):
        end -= 1
    return pretrained.decode(token_ids[:end]).rstrip("\N{REPLACEMENT CHARACTER}")


def token_texts(pretrained: Pretrained, token_ids: Sequence[int], skipped: int = 0) -> list[str]:
    """What each token adds to the text after `skipped` characters. A character belongs to the token that settles it."""
    text = pretrained.decode(token_ids)
    starts = [len(settled(pretrained, token_ids[:count])) for count in range(len(token_ids))]
    return [text[max(start, skipped) : end] for start, end in itertools.pairwise([*starts, len(text)])]


def beginning_with(pretrained: Pretrained, token: int | None) -> Bool[np.ndarray, "vocab"]:
    """The tokens whose spelling begins with that of this one. With None, all that have a spelling."""
    start = "" if token is None else pretrained.spellings[token]
    return np.array([bool(spelling) and spelling.startswith(start) for spelling in pretrained.spellings])


def continuing_a_word(pretrained: Pretrained) -> Bool[np.ndarray, "vocab"]:
    """The tokens that begin with a letter or a digit, in a script that puts spaces between its words."""
    is_byte_level = _SHOWN_SPACE in pretrained.spellings

    def goes_on(first: str) -> bool:
        if is_byte_level and not first.isascii():
            return ord(first) in _BYTES_THAT_LEAD_A_LETTER
        return first.isalnum() and ord(first) < _FIRST_UNSPACED

    return np.array([goes_on(spelling[:1]) if spelling else False for spelling in pretrained.spellings])
