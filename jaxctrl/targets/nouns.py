"""Tells nouns from other words by the model's own expectations. They are what gives a text its subject."""

from collections.abc import Sequence

import numpy as np
import scipy

from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import continuation_log_probs

_BEFORE_A_NOUN = ("We were talking about the", "It has to do with a", "There were many")
_BEFORE_OTHER_WORDS = ("We were talking about it,", "It was", "And then I", "Well,", "They")
_NATS_OF_A_NOUN = 1.5
_FEWEST_READ_WORDS = 12
"""So many fill a batch, which then has a shape that is compiled already."""


def nouns_among(pretrained: Pretrained, words: Sequence[str]) -> list[str]:
    """Returns the words that the model expects far more where a noun belongs than elsewhere."""
    if not words:
        return []
    openings = [pretrained.encode(text) for text in (*_BEFORE_A_NOUN, *_BEFORE_OTHER_WORDS)]
    read = np.resize(words, max(len(words), _FEWEST_READ_WORDS)).tolist()
    spelt = [pretrained.word_tokens(word) for word in read for _ in openings]
    rows = continuation_log_probs(pretrained.model, openings * len(read), spelt)
    log_probs = np.array([row.sum() for row in rows]).reshape(len(read), -1)
    as_noun, as_other = (
        scipy.special.logsumexp(part, axis=1, b=1 / part.shape[1])
        for part in np.split(log_probs, [len(_BEFORE_A_NOUN)], axis=1)
    )
    return [word for word, nats in zip(words, as_noun - as_other, strict=False) if nats > _NATS_OF_A_NOUN]
