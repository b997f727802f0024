"""Spelling tokens one after another, though a character may take several."""

import bisect
import itertools
import re
import sys
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_SHOWN_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_BYTES_THAT_LEAD_A_LETTER = range(0xC3, 0xE0)
_FIRST_UNSPACED = 0x0E00
_SHOWN_AS_THEY_ARE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_SHOWN_AS = {chr(byte): byte for byte in _SHOWN_AS_THEY_ARE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(0x100)) - set(_SHOWN_AS_THEY_ARE)))
}
_PROBE = "So, the naïve cat's 2 toys."


def settled(pretrained: Pretrained, token_ids: Sequence[int]) -> str:
    """Returns the part of the text that no later token can change."""
    end = len(token_ids)
    # SentencePiece reads a run of bytes as a whole: one bad byte spoils the characters before it too.
    while end and _BYTE_TOKEN.fullmatch(pretrained.tokenizer.convert_ids_to_tokens(token_ids[end - 1]) or ""):
        end -= 1
    return pretrained.decode(token_ids[:end]).rstrip("\N{REPLACEMENT CHARACTER}")


def token_texts(pretrained: Pretrained, token_ids: Sequence[int], skipped: int = 0) -> list[str]:
    """Returns what each token adds after `skipped` characters. A character goes to the token that settles it."""
    text = pretrained.decode(token_ids)
    starts = [len(settled(pretrained, token_ids[:count])) for count in range(len(token_ids))]
    return [text[max(start, skipped) : end] for start, end in itertools.pairwise([*starts, len(text)])]


def beginning_with(pretrained: Pretrained, spelling: str) -> list[int]:
    """Returns the tokens whose spelling begins with this one, in order of id."""
    ordered = pretrained.sorted_spellings
    first, last = (bisect.bisect_left(ordered, (each,)) for each in (spelling, spelling + chr(sys.maxunicode)))
    return sorted(token for _, token in ordered[first:last])


def continuing_a_word(pretrained: Pretrained) -> Bool[np.ndarray, "vocab"]:
    """Marks the tokens that begin with a letter or a digit, in a script that has spaces between words."""
    if not any(spelling.startswith((_SHOWN_SPACE, _WORD_START, " ")) for spelling in pretrained.spellings):
        return np.zeros(len(pretrained.spellings), bool)  # CTRL and the original GPT mark a word's end instead.
    is_byte_level = _SHOWN_SPACE in pretrained.spellings

    def goes_on(first: str) -> bool:
        if is_byte_level and not first.isascii():
            return ord(first) in _BYTES_THAT_LEAD_A_LETTER
        return first.isalnum() and ord(first) < _FIRST_UNSPACED

    return np.array([goes_on(spelling[:1]) if spelling else False for spelling in pretrained.spellings])


def bytes_of(pretrained: Pretrained, token: int) -> bytes:
    """Returns what one token adds to a text."""
    return part_of(pretrained, token) or pretrained.decode([token]).encode()


def part_of(pretrained: Pretrained, token: int) -> bytes | None:
    """Returns the bytes of a token that holds a part of a character, and None for any other."""
    if "\N{REPLACEMENT CHARACTER}" not in pretrained.decode([token]):
        return None
    return _spelt(pretrained.spellings[token], is_byte_level=not _BYTE_TOKEN.fullmatch(pretrained.spellings[token]))


def _spelt(spelling: str, is_byte_level: bool) -> bytes:
    if is_byte_level:
        is_shown = all(map(_BYTE_SHOWN_AS.__contains__, spelling))
        return bytes(map(_BYTE_SHOWN_AS.__getitem__, spelling)) if is_shown else spelling.encode()
    is_byte = _BYTE_TOKEN.fullmatch(spelling)
    return bytes.fromhex(spelling[3:5]) if is_byte else spelling.replace(_WORD_START, " ").encode()


def token_bytes(pretrained: Pretrained) -> list[bytes]:
    """Returns what each token adds to a text, in a byte-level or a SentencePiece vocabulary."""
    is_byte_level = _SHOWN_SPACE in pretrained.spellings and "<0x20>" not in pretrained.spellings
    spellings = [_spelt(spelling, is_byte_level) for spelling in pretrained.spellings]
    probe = pretrained.word_tokens(_PROBE)
    require(
        b"".join(spellings[token] for token in probe) == pretrained.decode(probe).encode(),
        f"Constraints need a byte-level or SentencePiece tokenizer, unlike {pretrained.name}'s. Choose another model.",
    )
    return spellings
