"""One sample while it is written, and the `Sample` that it becomes."""

import dataclasses
import itertools
import operator
from typing import Any, NamedTuple, cast

import numpy as np
from jax.sharding import Mesh

from jaxctrl.constraints.blanks import fills_in, gaps_of
from jaxctrl.constraints.stops import Stops
from jaxctrl.core.decoding.divergence import Spent
from jaxctrl.core.decoding.step import FAILED, RUNNING, STOPPED, Step
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.engine import programs
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.samples import Piece, Sample, Token
from jaxctrl.engine.selection import Chosen, chosen
from jaxctrl.evaluation.metrics.diversity import mean_dist
from jaxctrl.io.templates import Template
from jaxctrl.models import spelling
from jaxctrl.requests.spec import Request
from jaxctrl.runtime import devices, sharing

_FINISH_REASONS: dict[int, Any] = {STOPPED: "end_of_text", FAILED: "failed"}
_KL_DIGITS = 4
"""Any more are rounding error, which would give plain sampling a cost."""


class Placed(NamedTuple):
    """A model on the devices of its mesh."""

    model: LanguageModel
    mesh: Mesh


class Row:
    """The sample in one slot. It keeps the batch's steps, since its particles' history decides its text."""

    def __init__(self, ticket: int, request: Request, sample_index: int, slot: int, last_step: int) -> None:
        self.ticket = ticket
        self.request = request
        self.sample_index = sample_index
        self._slot = slot
        self._last_step = last_step
        self._steps: list[Step] = []
        self._shown = self._shown_tokens = 0
        self._pretrained = request.config.pretrained
        self._rules = request.config.rules

    def add(self, step: Step) -> None:
        self._steps.append(step)

    @property
    def is_done(self) -> bool:
        count = self.request.config.particles
        is_running = self._steps and RUNNING in self._steps[-1].status[self._slot * count :][:count]
        return bool(self._steps) and (len(self._steps) >= self._last_step or not is_running)

    @property
    def share_done(self) -> float:
        return min(len(self._steps) / self._last_step, 1.0)

    def settled(self) -> str:
        """The text of the leading particle that no later token can change."""
        return self._settled(self._history(self._steps[-1].leaders[self._slot]))[0] if self._steps else ""

    def new_piece(self) -> Piece | None:
        """Which particle wins is only known at the end."""
        if self.request.config.particles > 1:
            return None
        text, tokens = self._settled(history := self._history(self._slot))
        if len(text) <= self._shown:
            return None
        piece = Piece(self.request.index, self.sample_index, text[self._shown :], request=self.ticket)
        piece = self._with_tokens(piece, history, tokens)
        self._shown = len(text)
        self._shown_tokens = len(tokens)
        return piece

    def last_piece(self, placed: Placed) -> Piece:
        choice = chosen(self.request, self.sample_index, self._steps[-1], self._slot, lambda row: self._text(row)[0])
        sample = self._sample(placed, choice)
        history = self._history(choice.row)
        has_drawn_an_end = sample.finish_reason == "end_of_text" and not self._rules.decides_the_end
        piece = Piece.last(sample, self.ticket, self._shown)
        return self._with_tokens(piece, history, sample.token_ids, has_drawn_an_end)

    def _settled(self, history: list[tuple[Step, Any]]) -> tuple[str, list[int]]:
        tokens = self._tokens(history)
        last, row = history[-1]
        if self._rules.stops or self._rules.whole_sentences:
            tokens = tokens[: last.settled[row]]
        text = spelling.settled(self._pretrained, tokens)[len(self.request.prompt.healed) :]
        return text.rstrip() if self._rules.whole_sentences else text, tokens

    def _with_tokens(self, piece: Piece, history: list[Any], tokens: list[int], with_end: bool = False) -> Piece:
        """Adds those that are new, if the request wants them. The end-of-text token has no text."""
        if (count := self.request.alternatives) is None:
            return piece
        places = range(self._shown_tokens, len(tokens) + with_end)
        skipped = len(self.request.prompt.healed) + self._shown
        cuts = (max(len(spelling.settled(self._pretrained, tokens[:place])) - skipped, 0) for place in places[1:])
        texts = [piece.text[start:end] for start, end in itertools.pairwise([0, *cuts, None])]

        def spent(place: int) -> float:
            step, row = history[place]
            return 0.0 if place < 0 or step.spent is None else float(step.spent.kl[row])

        def token(place: int, text: str) -> Token:
            step, row = history[place]
            log_probs, ids = (each[row, :count].tolist() for each in step.alternatives) if count else ((), ())
            others = [(self._pretrained.decode([each]), own) for each, own in zip(ids, log_probs, strict=True)]
            nats = round(max(spent(place) - spent(place - 1), 0.0), _KL_DIGITS)
            return Token(text, float(step.log_probs[row]), nats, others)

        return dataclasses.replace(piece, tokens=list(map(token, places, texts)))

    def _history(self, row: Any) -> list[tuple[Step, Any]]:
        """Each step, with the row that then held the text that this one has now."""
        history = []
        for step in reversed(self._steps):
            history.append((step, row))
            row = step.parents[row]
        return history[::-1]

    def _tokens(self, history: list[tuple[Step, Any]]) -> list[int]:
        return [int(step.tokens[row]) for step, row in history if step.status[row] == RUNNING]

    def _spelt(self, tokens: list[int]) -> str:
        return self._pretrained.decode(tokens)[len(self.request.prompt.healed) :]

    def _text(self, row: Any) -> tuple[str, list[int]]:
        """A particle's text before any stop, and the tokens that it needs."""
        tokens = self._tokens(self._history(row))[: self._steps[-1].lengths[row]]
        before_stop = Stops(self._rules.stops).before_first(text := self._spelt(tokens))
        text = text if before_stop is None else before_stop
        text = text.rstrip() if self._rules.whole_sentences else text
        while tokens and self._spelt(tokens) != text and self._spelt(tokens[:-1]).startswith(text):
            tokens = tokens[:-1]
        return text, tokens

    def _sample(self, placed: Placed, choice: Chosen) -> Sample:
        request = self.request
        config = self.request.config
        last = self._steps[-1]
        leader, spent, rating = choice
        history = self._history(leader)
        text, tokens = self._text(leader)
        has_stopped = Stops(self._rules.stops).before_first(self._spelt(self._tokens(history))) is not None
        scores = [each for each in (self._score(placed, history, tokens), rating) if each is not None]
        score = sum(scores) if scores else None
        failed = bool(last.status[leader] == FAILED) or not np.isfinite(score or 0)
        tokens = [] if failed else tokens
        fields = dict(request.fields)
        losses, log_probs, is_fixed = (
            np.array([getattr(step, name)[row] for step, row in history])[: len(tokens)]
            for name in ("losses", "log_probs", "is_fixed")
        )
        if self._rules.template and not failed:
            fields["fills"] = self._fills(tokens, is_fixed)
        reason = (
            "failed" if failed else "stop" if has_stopped else _FINISH_REASONS.get(int(last.status[leader]), "length")
        )
        return Sample(
            prompt=request.prompt.text,
            continuation=None if failed else text,
            token_ids=tokens,
            score=None if failed else score,
            dist=None if failed else mean_dist(request.prompt.text * (not config.settings.prompting["chat"]) + text),
            prompt_index=request.index,
            sample_index=self.sample_index,
            finish_reason=reason,  # type: ignore[arg-type]
            losses=losses,
            log_probs=log_probs,
            fields=fields,
            origin=config.origin,
            shape=self._rules.shape,
            **(self._details(history, tokens, text) if config.settings.output["log_probs"] else {}),
            **({} if spent is None or failed else self._costs(spent)),
        )

    def _score(self, placed: Placed, history: list[tuple[Any, Any]], tokens: list[int]) -> float | None:
        config = self.request.config
        prompt = self.request.prompt.token_ids
        if config.scorer is None:
            return None
        if len(tokens) < len(history) and (step := history[len(tokens)])[0].scores is not None:
            return float(step[0].scores[step[1]])
        arguments = *sharing.split(config.scorer), padded(prompt + tokens), np.array([len(prompt)], np.int32)
        scores = programs.score(
            placed.model, *devices.replicate(arguments, placed.mesh), mesh=placed.mesh, code=config.code
        )
        return np.asarray(scores).item()

    def _details(self, history: list[tuple[Any, Any]], tokens: list[int], text: str) -> dict[str, Any]:
        pieces = spelling.token_texts(self._pretrained, tokens, len(self.request.prompt.healed))
        return {
            # The last token may go on past a cut.
            "tokens": pieces[:-1] + [text[len("".join(pieces[:-1])) :]][: len(pieces)],
            "plain_log_probs": np.array([step.plain_log_probs[row] for step, row in history])[: len(tokens)],
        }

    def _costs(self, spent: Spent) -> dict[str, Any]:
        config = self.request.config
        kl, log_ratio, choice, guarantee, _ = map(float, spent)
        if config.is_chosen:
            # A choice favours the texts that the method moved most, so their log-ratio can pass what was expected.
            kl = max(kl, log_ratio) + max(choice, 0.0) + config.ranking_nats
        return {"kl": round(max(0.0, kl), _KL_DIGITS), "guarantee_kl": round(max(0.0, guarantee), _KL_DIGITS)}

    def _fills(self, tokens: list[int], is_fixed: np.ndarray) -> list[str]:
        gaps = gaps_of(cast(Template, self._rules.template), self._pretrained)
        runs = itertools.groupby(zip(is_fixed, tokens, strict=True), operator.itemgetter(0))
        written = [self._pretrained.decode([token for _, token in run]) for fixed, run in runs if not fixed]
        return [fill for gap, text in zip(gaps, written, strict=True) for fill in fills_in(gap, text)]
