"""Which of a sample's finished particles it becomes. Scorers read text, so they are heard here, outside the step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctrl.core.decoding.divergence import Spent
from jaxctrl.core.decoding.step import FAILED, Step
from jaxctrl.engine import programs
from jaxctrl.engine.decoders import budget_of
from jaxctrl.requests.spec import Request


class Chosen(NamedTuple):
    """A row of the batch, what it has spent if that is measured, and the scorers' score if there are any."""

    row: int
    spent: Spent | None
    score: float | None


def chosen(request: Request, sample_index: int, last: Step, slot: int, text_of: Callable[[int], str]) -> Chosen:
    """`last` is the batch's latest step, and `text_of` gives the continuation in one of its rows."""
    config = request.config
    scorers = request.config.objective.text_scorers
    rows = slot * config.particles + np.arange(config.particles)
    weights: Any = np.zeros(1) if last.log_weights is None else last.log_weights[rows]
    alive = np.flatnonzero((last.status[rows] != FAILED) & (weights > -np.inf))
    if not (scorers and alive.size):
        return Chosen(leader := int(last.leaders[slot]), _of_rows(last.spent, leader), None)

    opening = "" if config.settings.prompting["chat"] else request.prompt.text
    texts = [opening + text_of(rows[place]) for place in alive]
    scores, gains = np.zeros((2, len(rows)))
    for scorer in scorers:
        own = scorer.scores(texts)
        scores[alive] += scorer.weight * own
        gains[alive] += scorer.weight * abs(config.settings.steering["strength"]) * scorer.log_weights(own)
    place = 0
    spent = _of_rows(last.spent, rows)
    sampling = config.settings.sampling
    if len(rows) > 1:
        draw = np.array([config.settings.output["seed"], request.index, sample_index], np.int32)
        temperature = 0.0 if sampling["greedy"] else sampling["temperature"]
        place, spent = jax.device_get(
            programs.choose(weights, np.float32(gains), spent, budget_of(config), draw, temperature)
        )
    return Chosen(int(rows[place]), _of_rows(spent, place), float(scores[place]))


def _of_rows(spent: Spent | None, rows: Any) -> Spent | None:
    return jax.tree.map(lambda costs: costs[rows], spent)
