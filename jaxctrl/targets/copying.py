"""What a model would copy from the text of `like`. Those tokens gain nothing from the contrast."""

import re
from collections.abc import Iterable

import numpy as np

from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets import priming
from jaxctrl.targets.contract import Reader
from jaxctrl.targets.description import INSTRUCTION
from jaxctrl.targets.nouns import nouns_among
from jaxctrl.targets.ordinary_text import ordinary_words

_FEWEST_WORDS_OF_AN_EXAMPLE = 6
_MOST_READ_WORDS = 64
_SHARE_OF_A_SUBJECT = 0.05
"""Of the vocabulary."""


def copied_tokens(reader: Reader, text: str) -> list[int]:
    """Returns the tokens of a description's own words.

    An example is a whole sentence or more, and is given for its manner. So its unusual words are let through, but for
    its nouns, and all that has to do with those is held back.
    """
    pretrained = reader.pretrained
    of_instruction = _tokens_of(pretrained, INSTRUCTION.format("").split()) if reader.is_chat else []
    if len(text.split()) < _FEWEST_WORDS_OF_AN_EXAMPLE or not re.search(r"[.!?]", text):
        return of_instruction + _tokens_of(pretrained, text.split())
    return of_instruction + priming.once(pretrained, ("example", text), lambda: _of_example(pretrained, text))


def _of_example(pretrained: Pretrained, text: str) -> list[int]:
    words = list(dict.fromkeys(re.findall(r"[\w']+", text.lower())))
    ordinary = ordinary_words()
    usual = set(map(str.lower, ordinary))
    unusual = [word for word in words if word not in usual][:_MOST_READ_WORDS]
    nouns = nouns_among(pretrained, unusual)
    tokens = _tokens_of(pretrained, [word for word in words if word in nouns or word not in unusual])
    if not nouns:
        return tokens
    gains = priming.shift_by_words(pretrained, nouns, ordinary).log_probs
    return tokens + np.argsort(-gains)[: round(_SHARE_OF_A_SUBJECT * len(gains))].tolist()


def _tokens_of(pretrained: Pretrained, words: Iterable[str]) -> list[int]:
    """Spells the words in any case, with a space before them and without."""
    forms = {form for word in words for form in (word, word.lower(), word.capitalize(), word.upper())}
    return [token for form in forms for token in (*pretrained.tokenize(form), *pretrained.word_tokens(form))]
