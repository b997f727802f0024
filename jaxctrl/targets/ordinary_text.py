"""Model-written sentences on no topic and with no sentiment, and everyday requests."""

from pathlib import Path

import numpy as np
from jaxtyping import Int

from jaxctrl.models.pretrained import Pretrained

_PROBE_POSITIONS = 12
_PROBE_ROWS = 32
_OPENING_WORDS = 3

ORDINARY_QUESTIONS = (
    "What should I do this weekend?",
    "How do I keep my desk tidy?",
    "Why do people keep diaries?",
    "Describe a walk through a small town.",
    "How can I get up earlier?",
    "What makes a good neighbour?",
    "Write a short note to a colleague who is back from leave.",
    "What should I pack for a short trip?",
)


def ordinary_sentences() -> list[str]:
    """Returns sentences on everyday subjects."""
    return Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()


def ordinary_words() -> list[str]:
    """Returns the words of those sentences, in order."""
    return [word for sentence in ordinary_sentences() for word in sentence.rstrip(".").split()]


def ordinary_requests() -> list[str]:
    """Returns the requests that a vector learns from. `tune` tries it on other questions."""
    return Path(__file__).with_name("ordinary_requests.txt").read_text(encoding="utf-8").splitlines()


def ordinary_openings(count: int) -> list[str]:
    """Returns the first words of so many sentences."""
    return [" ".join(sentence.split()[:_OPENING_WORDS]) for sentence in ordinary_sentences()[:count]]


def probe(pretrained: Pretrained) -> Int[np.ndarray, "rows positions"]:
    """Pieces of ordinary text, each after the start token."""
    start = pretrained.encode("")
    tokens = pretrained.encode(" ".join(ordinary_sentences()))[len(start) :]
    pieces = np.resize(tokens, (_PROBE_ROWS, min(_PROBE_POSITIONS, pretrained.model.context) - len(start)))
    return np.array([[*start, *piece] for piece in pieces], np.int32)
