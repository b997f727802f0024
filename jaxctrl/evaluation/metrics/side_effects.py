"""What steering does to texts beside giving them the attribute, as far as their words show it."""

import math
from collections import Counter
from collections.abc import Sequence

import regex

from jaxctrl.engine.dist import ngrams

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_WORD = regex.compile(rf"{_UNSPACED}|[\w--{_UNSPACED}]+(?:['\N{{RIGHT SINGLE QUOTATION MARK}}]\w+)?", regex.V1)
_CLEAR_RISE = 3.0
"""In standard errors. Among thousands of words, some rise by two through chance alone."""

_NAMED_WORDS = 5

STRAY_CAPITAL = "a capital in mid-sentence"
_CAPITALISED = regex.compile(r"(?<=[\p{Ll},] )\p{Lu}\p{Ll}+\b")
_IN_LOWER_CASE = regex.compile(r"\b\p{Ll}+\b")


def words_of(text: str) -> list[str]:
    """Returns a text's words in lower case. In a script without spaces, each character counts as one."""
    return _WORD.findall(text.casefold())


def planted_words(texts: Sequence[str], plain: Sequence[str]) -> dict[str, float]:
    """Returns the words whose share of the texts rose most over that of the plain ones, with each rise.

    Only a clear rise to at least twice the share counts, which leaves out the drift of words such as "the".
    A capital in mid-sentence counts as one more word, where it is on a word that the texts also have in lower case.
    """
    if not (texts and plain):
        return {}
    common = {word for text in (*texts, *plain) for word in _IN_LOWER_CASE.findall(text)}

    def marks(text: str) -> set[str]:
        words = set(words_of(text))
        if any(word.lower() in common for word in _CAPITALISED.findall(text)):
            words.add(STRAY_CAPITAL)
        return words

    now, before = (Counter(mark for text in own for mark in marks(text)) for own in (texts, plain))
    rises = {}
    for word, count in now.items():
        share = count / len(texts)
        plain_share = before[word] / len(plain)
        pooled = (count + before[word]) / (len(texts) + len(plain))
        error = math.sqrt(pooled * (1 - pooled) * (1 / len(texts) + 1 / len(plain)))
        if share >= 2 * plain_share and share - plain_share > _CLEAR_RISE * error:
            rises[word] = share - plain_share
    return most_risen(rises)


def most_risen(rises: dict[str, float]) -> dict[str, float]:
    """Keeps the few largest rises, in order."""
    return dict(sorted(rises.items(), key=lambda item: (-item[1], item[0]))[:_NAMED_WORDS])


def repetition(prompt: str, continuation: str) -> float | None:
    """Returns the share of the continuation's pairs of words that it or the prompt already had, if it has any."""
    pairs = ngrams(words_of(continuation), 2)
    return 1 - len(set(pairs) - set(ngrams(words_of(prompt), 2))) / len(pairs) if pairs else None
