"""What a target can offer a method."""

import enum


class Signal(enum.Flag):
    """A way in which a target tells what it wants. A method takes those that it can use.

    Attributes:
        LOSS: A differentiable loss, from `Target.attribute`.
        WEIGHTS: A weight for every next token, from `Target.token_weights`.
        CONTRAST: Such weights from a second reading of the text, which `Target.reading` describes.
        DIRECTION: A direction in the residual stream, from `Target.direction`.
        MINOR_DIRECTION: One that buys less than the target's weights do, so that `auto` picks no method for its sake.
        SCORE: A score for finished tokens, from `Target.attribute`.
        TEXT_SCORE: A score for a finished text, from `Target.text_scores`.
    """

    NONE = 0
    LOSS = enum.auto()
    WEIGHTS = enum.auto()
    CONTRAST = enum.auto()
    DIRECTION = enum.auto()
    MINOR_DIRECTION = enum.auto()
    SCORE = enum.auto()
    TEXT_SCORE = enum.auto()


REWEIGHING = Signal.WEIGHTS | Signal.CONTRAST
DIRECTIONS = Signal.DIRECTION | Signal.MINOR_DIRECTION
SCORES = Signal.SCORE | Signal.TEXT_SCORE
STEERING = Signal.LOSS | REWEIGHING | DIRECTIONS
