"""Fits a vector with which the model writes a label's own texts."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxctrl.core.finetuning.distillation import Lesson, Replies
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Direction
from jaxctrl.training import directions
from jaxctrl.training.guides.progress import FITTING, Progress

_ROWS = 8
_MOST_STEPS = 80
_TEXTS_OF_A_STEP = 2
_TOKENS = 24
_UNTAUGHT_TOKENS = 2
"""How the label's texts begin is not learnt, since a prompt will have begun them."""


def voice_rows(texts: int) -> int:
    """Returns how many rows the fit to so many texts takes in all."""
    return _ROWS * min(-(-texts // _TEXTS_OF_A_STEP), _MOST_STEPS)


def fitted_voice(
    pretrained: Pretrained, opening: list[int], texts: Sequence[str], start: Direction, seed: int, progress: Progress
) -> Direction:
    """Fits by likelihood from `start`. Short texts are run together, so that it learns no early end."""
    rng = np.random.default_rng(seed)
    sentences = [f"{text}." if text[-1].isalnum() else text for text in texts]

    def row() -> list[int]:
        drawn = [sentences[index] for index in rng.integers(len(sentences), size=_TOKENS)]
        return pretrained.tokenize(" ".join(drawn))[:_TOKENS]

    def lesson() -> Lesson:
        rows = [row() for _ in range(_ROWS)]
        replies = directions.padded_replies([opening] * _ROWS, rows, _TOKENS)
        offsets = np.arange(_TOKENS + 1)[None]
        is_taught = (offsets >= _UNTAUGHT_TOKENS) & (offsets < np.array([[len(ids)] for ids in rows]))
        is_steered = np.arange(replies.tokens.shape[1])[None].repeat(_ROWS, axis=0) >= len(opening)
        return Lesson._make((Replies._make((replies.tokens, replies.places, is_taught)), None, is_steered))

    def lessons(count: int) -> Iterator[Lesson]:
        for _ in range(count):
            yield lesson()
            progress.advance(pretrained, _ROWS, FITTING)

    lengths = np.array(directions.read(pretrained.model, lesson().replies)[1])
    lengths[0] = 0  # That layer's input is the token itself.
    steps = voice_rows(len(texts)) // _ROWS
    return directions.fitted_direction(pretrained, start, lessons(steps), steps, lengths)
