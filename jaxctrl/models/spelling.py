"""Spelling tokens one after another, though a character may take several."""

import itertools
import re
from collections.abc import Sequence

from jaxctrl.models.pretrained import Pretrained

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def settled(pretrained: Pretrained, token_ids: Sequence[int]) -> str:
    """The part of the text that no later token can change."""
    end = len(token_ids)
    # SentencePiece reads a run of bytes as a whole: one bad byte spoils the characters before it too.
    while end and _BYTE_TOKEN.fullmatch(pretrained.tokenizer.convert_ids_to_tokens(token_ids[end - 1]) or ""):
        end -= 1
    return pretrained.decode(token_ids[:end]).rstrip("\N{REPLACEMENT CHARACTER}")


def token_texts(pretrained: Pretrained, token_ids: Sequence[int]) -> list[str]:
    """What each token adds to the text. A character belongs to the token that settles it."""
    text = pretrained.decode(token_ids)
    starts = [len(settled(pretrained, token_ids[:count])) for count in range(len(token_ids))]
    return [text[start:end] for start, end in itertools.pairwise([*starts, len(text)])]
