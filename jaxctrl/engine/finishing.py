"""Turns a row that is done into a `Sample`: it chooses a particle, and scores it."""

import itertools
import operator
from typing import NamedTuple

import jax
import numpy as np

from jaxctrl.constraints.blanks import fills_in, gaps_of
from jaxctrl.core.decoding.divergence import Spent
from jaxctrl.core.decoding.step import FAILED, STOPPED
from jaxctrl.engine import programs
from jaxctrl.engine.decoders import budget_of, padded
from jaxctrl.engine.dist import mean_dist
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.engine.rows import KL_DIGITS, History, Row
from jaxctrl.engine.samples import FinishReason, Piece, Sample
from jaxctrl.io.templates import Template
from jaxctrl.models import spelling
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.request import Request
from jaxctrl.requests.spec import Spec
from jaxctrl.runtime import devices, sharing
from jaxctrl.targets.signals import Signal


class _Winner(NamedTuple):
    """A row of the batch, what it has spent if that is measured, and the text scorers' score if there are any."""

    row: int
    spent: Spent | None
    text_score: float | None


def last_piece(row: Row, model: ShardedModel) -> Piece:
    """Returns the rest of a row's text, with its finished sample."""
    winner = _winner(row)
    history = row.history(winner.row)
    sample = _sample(row, winner, history, model)
    has_drawn_an_end = sample.finish_reason == "end_of_text" and not row.request.spec.rules.decides_the_end
    return row.with_tokens(Piece.last(sample, row.ticket, row.shown), history, sample.token_ids, has_drawn_an_end)


def dist_of(request: Request, continuation: str) -> float:
    """Returns a sample's mean Dist: of the reply in a chat, and otherwise of the whole text."""
    return mean_dist(_as_judged(request, continuation))


def _as_judged(request: Request, continuation: str) -> str:
    return continuation if request.spec.chat else request.prompt.text + continuation


def _winner(row: Row) -> _Winner:
    """Applies text scorers on the host, and draws a particle by the weights that result."""
    request = row.request
    spec = request.spec
    last = row.latest
    rows = row.particle_rows
    log_weights = np.zeros(1) if last.log_weights is None else np.asarray(last.log_weights[rows])
    alive = np.flatnonzero((last.status[rows] != FAILED) & (log_weights > -np.inf))
    scorers = spec.offering(Signal.TEXT_SCORE)
    if not (scorers and alive.size):
        leader = int(last.leaders[row.slot])
        return _Winner(leader, _of_rows(last.spent, leader), None)

    texts = [_as_judged(request, row.text(rows[place])[0]) for place in alive]
    scores = np.zeros(len(rows))
    gains = np.zeros(len(rows))
    for target, _, is_avoided in scorers:
        rated = target.text_scores(texts, is_avoided)
        scores[alive] += target.weight * rated.scores
        gains[alive] += target.weight * spec.abs_strength * rated.log_weights

    place = 0
    spent = _of_rows(last.spent, rows)
    if len(rows) > 1:
        draw = np.array([spec.seed, request.index, row.sample_index], np.int32)
        budget = budget_of(spec, row.scorer)
        chosen = programs.choose(log_weights, np.float32(gains), spent, budget, draw, spec.sampling_temperature)
        place, spent = jax.device_get(chosen)
    return _Winner(int(rows[place]), _of_rows(spent, place), float(scores[place]))


def _of_rows(spent: Spent | None, rows: int | np.ndarray) -> Spent | None:
    return jax.tree.map(lambda costs: costs[rows], spent)


def _sample(row: Row, winner: _Winner, history: History, model: ShardedModel) -> Sample:
    request = row.request
    spec = request.spec
    text, tokens = row.text(winner.row)
    scores = [score for score in (_score(row, history, tokens, model), winner.text_score) if score is not None]
    score = sum(scores) if scores else None
    status = int(row.latest.status[winner.row])
    failed = status == FAILED or not np.isfinite(score or 0)
    if failed:
        tokens = []
    elif spec.rules.shape:
        text = spec.rules.shape.finished(text)

    def along(field: str) -> np.ndarray:
        return np.array([getattr(step, field)[place] for step, place in history])[: len(tokens)]

    fields = dict(request.fields)
    if spec.rules.template and not failed:
        fields["fills"] = _fills(spec.rules.template, spec.pretrained, tokens, along("is_fixed"))
    kl, guarantee_kl = (None, None) if failed or winner.spent is None else _costs(spec, winner.spent)
    return Sample(
        prompt=request.prompt.text,
        continuation=None if failed else text,
        token_ids=tokens,
        score=None if failed else score,
        dist=None if failed else dist_of(request, text),
        prompt_index=request.index,
        sample_index=row.sample_index,
        finish_reason="failed" if failed else _finish_reason(status, row.has_met_a_stop(history)),
        losses=along("losses"),
        log_probs=along("log_probs"),
        fields=fields,
        origin=spec.record,
        tokens=_token_texts(request, tokens, text) if spec.log_probs else None,
        plain_log_probs=along("plain_log_probs") if spec.log_probs else None,
        kl=kl,
        guarantee_kl=guarantee_kl,
        shape=spec.rules.shape,
    )


def _finish_reason(status: int, has_met_a_stop: bool) -> FinishReason:
    if has_met_a_stop:
        return "stop"
    return "end_of_text" if status == STOPPED else "length"


def _score(row: Row, history: History, tokens: list[int], model: ShardedModel) -> float | None:
    """Takes the score from the step after the last token if that has one, and otherwise reads the text again."""
    if row.scorer is None:
        return None
    if len(tokens) < len(history):
        step, place = history[len(tokens)]
        if step.scores is not None:
            return float(step.scores[place])
    prompt = row.request.prompt.token_ids
    arguments = (*sharing.split(row.scorer), padded(prompt + tokens), np.array([len(prompt)], np.int32))
    code = row.request.spec.users_code
    scores = programs.score(model.model, *devices.replicate(arguments, model.mesh), mesh=model.mesh, code=code)
    return np.asarray(scores).item()


def _token_texts(request: Request, tokens: list[int], text: str) -> list[str]:
    """Parts the text among its tokens. The last token may have gone on past a cut."""
    if not tokens:
        return []
    pieces = spelling.token_texts(request.spec.pretrained, tokens, len(request.prompt.healed))
    starts = itertools.accumulate(map(len, pieces[:-1]), initial=0)
    return [text[start:end] for start, end in itertools.pairwise([*starts, len(text)])]


def _costs(spec: Spec, spent: Spent) -> tuple[float, float]:
    """Returns the nats of the steering, and those of the guarantees."""
    kl = float(spent.kl)
    if spec.is_chosen:
        # A choice favours the texts that the method moved most, so their log-ratio can pass what was expected.
        kl = max(kl, float(spent.log_ratio)) + max(float(spent.choice), 0.0) + spec.ranking_nats
    return round(max(0.0, kl), KL_DIGITS), round(max(0.0, float(spent.guarantee)), KL_DIGITS)


def _fills(template: Template, pretrained: Pretrained, tokens: list[int], is_fixed: np.ndarray) -> list[str]:
    runs = itertools.groupby(zip(is_fixed, tokens, strict=True), operator.itemgetter(0))
    written = [pretrained.decode([token for _, token in run]) for fixed, run in runs if not fixed]
    gaps = gaps_of(template, pretrained)
    return [fill for gap, text in zip(gaps, written, strict=True) for fill in fills_in(gap, text)]
