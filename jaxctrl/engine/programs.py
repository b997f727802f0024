"""The compiled code that a batch runs.

`per_row` is the part of a `Decoder` that differs by row, and `common` the rest. `code` is a hash of a user's own
code. It is static, so that a change is traced again.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, Key

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop, particles
from jaxctrl.core.decoding import state as states
from jaxctrl.core.decoding import step as steps
from jaxctrl.core.decoding.budget import Budget, affordable_gains
from jaxctrl.core.decoding.divergence import Spent
from jaxctrl.core.decoding.state import Decoder, DecodeState, Prompts, Reading
from jaxctrl.core.decoding.step import FULL, Step
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.numerics import arange, narrowed
from jaxctrl.engine.decoders import HealingCandidates
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.sharing import joined

Slots = tuple[Decoder, DecodeState]


class ShardedModel(NamedTuple):
    """A model on the devices of its mesh."""

    model: LanguageModel
    mesh: Mesh


@functools.partial(Program, donate=(6,))
def prefill(
    model: LanguageModel,
    per_row: Decoder,
    common: Decoder,
    prompt: Prompts,
    candidates: HealingCandidates,
    hidden: Float[Array, "1 positions width"] | None,
    cache: AnyCache | None,
    *,
    capacity: int,
    mesh: Mesh,
    code: str,
) -> tuple[DecodeState, Bool[Array, ""]]:
    """Returns one row's first state, and whether the model prefers a longer token to the prompt's last.

    `hidden` and `cache` are the prompt's `Reading`, if it has been read.
    """
    reading = None if hidden is None else Reading(hidden, cache)
    decoder = narrowed(joined(per_row, common))
    state, text = states.prefill(model, decoder, prompt, jax.random.key(0)[None], capacity, reading=reading)
    logits = model.logits_of(text.hidden[:, (prompt.lengths[0] - 2).clip(min=0)], jnp.asarray(candidates.tokens))
    return devices.gather((state, jax.nn.logsumexp(logits + candidates.log_weights) > logits[0, 0]), mesh)


@Program
def resize(batch: Slots, *, sizes: tuple[int, ...], kept: int, mesh: Mesh) -> Slots:
    """Repeats each leaf up to its size. The rows after the first `kept` are free."""
    leaves, structure = jax.tree.flatten(batch)
    repeated = [leaf[arange(size) % len(leaf)] for leaf, size in zip(leaves, sizes, strict=True)]
    per_row, state = jax.tree.unflatten(structure, repeated)
    status = jnp.where(arange(len(state.status)) < kept, state.status, FULL)
    return devices.split_rows((per_row, state._replace(status=status)), mesh)


@functools.partial(Program, donate=(0,))
def insert(batch: Slots, row: Slots, place: Int[Array, "4"], *, slots: int, mesh: Mesh) -> Slots:
    """Puts a row in a slot. `place` has the slot, and the seed and the two indices that decide its draws."""
    keys = _keys(place, len(batch[1].keys) // slots)
    return devices.split_rows(states.insert(batch, slots, place[0], (row[0], row[1]._replace(keys=keys))), mesh)


@functools.partial(Program, donate=(1,))
def alone(per_row: Decoder, state: DecodeState, place: Int[Array, "4"], *, mesh: Mesh) -> Slots:
    """Makes one row a whole batch, as `insert` would, with no copy of its cache."""
    return devices.split_rows((per_row, state._replace(keys=_keys(place, 1))), mesh)


def _keys(place: Int[Array, "4"], particles: int) -> Key[Array, "particles"]:
    return states.particle_keys(states.sample_keys(place[1], place[2], place[3]), particles)


@functools.partial(Program, donate=(3,))
def step(
    model: LanguageModel, per_row: Decoder, common: Decoder, state: DecodeState, *, mesh: Mesh, code: str
) -> tuple[DecodeState, Step]:
    """Adds a token to every running row."""
    state, report, _ = steps.step(model, narrowed(joined(per_row, common)), states.without_idle_caches(state))
    return devices.split_rows(state, mesh), devices.gather(report, mesh)


@Program
def score(
    model: LanguageModel,
    per_row: Attribute,
    common: Attribute,
    text: Prompts,
    start: Int[Array, "1"],
    *,
    mesh: Mesh,
    code: str,
) -> Float[Array, "1"]:
    """Scores one finished text, whose new tokens begin at `start`."""
    text = text._replace(tokens=text.tokens[:, : model.context])
    return devices.gather(loop.score_texts(model, narrowed(joined(per_row, common)), text, start), mesh)


@Program
def choose(
    log_weights: Float[Array, "particles"],
    gains: Float[Array, "particles"],
    spent: Spent | None,
    budget: Budget | None,
    draw: Int[Array, "3"],
    temperature: Float[Array, ""],
) -> tuple[Int[Array, ""], Spent | None]:
    """Draws one sample's particle, once their weights have gained. `draw` has the seed and its two indices."""
    count = len(log_weights)
    log_weights, gains, spent, budget, temperature = narrowed((log_weights, gains, spent, budget, temperature))
    gains, spent = affordable_gains(budget, spent, count, log_weights, gains)
    keys = states.particle_keys(states.sample_keys(*draw), count)
    return particles.leaders(count, keys, log_weights + gains, temperature)[0], spent
