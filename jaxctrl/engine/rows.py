"""One sample while it is written."""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Int

from jaxctrl.constraints.stops import Stops
from jaxctrl.core.decoding.step import RUNNING, Step
from jaxctrl.engine.samples import Piece, Token
from jaxctrl.engine.waiting import Waiting
from jaxctrl.models import spelling

KL_DIGITS = 4
"""Any more are rounding error, which would give plain sampling a cost."""

History = list[tuple[Step, int]]
"""Each step, with the row of the batch that then held a particle's text."""


class Row:
    """The sample in one slot. It keeps the batch's steps, since its particles' history decides its text.

    Attributes:
        shown: How many of its characters have been streamed.
    """

    def __init__(self, waiting: Waiting, sample_index: int, slot: int) -> None:
        request = waiting.request
        self.ticket = waiting.ticket
        self.request = request
        self.sample_index = sample_index
        self.slot = slot
        self.scorer = waiting.scorer
        self.shown = 0
        self._shown_tokens = 0
        self._last_step = waiting.last_step
        self._steps: list[Step] = []
        self._pretrained = request.spec.pretrained
        self._rules = request.spec.rules

    def add(self, step: Step) -> None:
        """Takes in a step of its batch."""
        self._steps.append(step)

    @property
    def latest(self) -> Step:
        """The batch's latest step."""
        return self._steps[-1]

    @property
    def particle_rows(self) -> Int[np.ndarray, "particles"]:
        """Its rows of the batch."""
        count = self.request.spec.particles
        return self.slot * count + np.arange(count)

    @property
    def is_done(self) -> bool:
        """Whether its length is used up, or all its particles have ended."""
        return len(self._steps) >= self._last_step or RUNNING not in self.latest.status[self.particle_rows]

    @property
    def share_done(self) -> float:
        """How much of its length is used."""
        return min(len(self._steps) / self._last_step, 1.0)

    def settled(self) -> str:
        """Returns the text of the leading particle that no later token can change."""
        return self._settled(self.history(int(self.latest.leaders[self.slot])))[0] if self._steps else ""

    def new_piece(self) -> Piece | None:
        """Returns the text that has settled since the last piece, if any."""
        # Which particle wins, and what a shape leaves of the text, are only known at the end.
        if self.request.spec.particles > 1 or (self._rules.shape and self._rules.shape.drops_repeats):
            return None
        history = self.history(self.slot)
        text, tokens = self._settled(history)
        if len(text) <= self.shown:
            return None
        piece = Piece(self.request.index, self.sample_index, text[self.shown :], request=self.ticket)
        piece = self.with_tokens(piece, history, tokens)
        self.shown = len(text)
        self._shown_tokens = len(tokens)
        return piece

    def history(self, row: int) -> History:
        """Follows the text that a row holds now back through its parents."""
        history = []
        for step in reversed(self._steps):
            history.append((step, row))
            row = int(step.parents[row])
        return history[::-1]

    def text(self, row: int) -> tuple[str, list[int]]:
        """Returns a particle's text before any stop, and the tokens that it needs."""
        tokens = _written(self.history(row))[: self.latest.lengths[row]]
        text = self._spelt(tokens)
        before_stop = Stops(self._rules.stops).before_first(text)
        if before_stop is not None:
            text = before_stop
        printed = self._rules.printed(text)
        text = text[: len(printed)]
        while tokens and self._spelt(tokens) != text and self._spelt(tokens[:-1]).startswith(text):
            tokens = tokens[:-1]
        return printed, tokens

    def has_met_a_stop(self, history: History) -> bool:
        """Tells whether a particle wrote a stop text."""
        return Stops(self._rules.stops).before_first(self._spelt(_written(history))) is not None

    def with_tokens(self, piece: Piece, history: History, tokens: list[int], with_end: bool = False) -> Piece:
        """Adds the tokens that are new to a piece, if the request wants them. The end-of-text token has no text."""
        if self.request.alternatives is None:
            return piece
        places = range(self._shown_tokens, len(tokens) + 1 if with_end else len(tokens))
        skipped = len(self.request.prompt.healed) + self.shown
        cuts = [max(len(spelling.settled(self._pretrained, tokens[:place])) - skipped, 0) for place in places[1:]]
        texts = [piece.text[start:end] for start, end in itertools.pairwise([0, *cuts, None])]
        described = [self._token(history, place, text) for place, text in zip(places, texts, strict=False)]
        return dataclasses.replace(piece, tokens=described)

    def _token(self, history: History, place: int, text: str) -> Token:
        step, row = history[place]
        nats = _spent(history, place) - _spent(history, place - 1)
        is_written = step.status[row] == RUNNING
        return Token(
            text=text,
            log_prob=float(step.log_probs[row]),
            nats=round(max(nats, 0.0), KL_DIGITS),
            alternatives=self._alternatives(step, row, "" if place else self.request.prompt.healed),
            part=spelling.part_of(self._pretrained, int(step.tokens[row])) if is_written else None,
            losses=step.losses[row].tolist(),
        )

    def _alternatives(self, step: Step, row: int, healed: str) -> list[tuple[bytes, float]]:
        """Lists the likeliest tokens. Where a token writes the prompt's end again, only those that do could stand."""
        if not step.alternatives:
            return []
        log_probs, tokens = (part[row, : self.request.alternatives].tolist() for part in step.alternatives)
        spelt = [spelling.bytes_of(self._pretrained, token) for token in tokens]
        pairs = zip(spelt, log_probs, strict=True)
        return [(own.removeprefix(healed.encode()), value) for own, value in pairs if own.startswith(healed.encode())]

    def _settled(self, history: History) -> tuple[str, list[int]]:
        tokens = _written(history)
        last, row = history[-1]
        if self._rules.stops or self._rules.whole_sentences:
            tokens = tokens[: last.settled[row]]
        text = spelling.settled(self._pretrained, tokens)[len(self.request.prompt.healed) :]
        return self._rules.printed(text), tokens

    def _spelt(self, tokens: list[int]) -> str:
        return self._pretrained.decode(tokens)[len(self.request.prompt.healed) :]


def _written(history: History) -> list[int]:
    return [int(step.tokens[row]) for step, row in history if step.status[row] == RUNNING]


def _spent(history: History, place: int) -> float:
    step, row = history[place]
    return 0.0 if place < 0 or step.spent is None else float(step.spent.kl[row])
