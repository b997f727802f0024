"""The state of a batch. Every row has its own clock, so a new prompt can take the slot of one that has ended."""

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from jaxctrl.core import platform
from jaxctrl.core.attributes.contract import Attribute, Text
from jaxctrl.core.decoding.budget import Budget
from jaxctrl.core.decoding.constraint import Constraint, ConstraintState, first_constraint_state
from jaxctrl.core.decoding.divergence import Spent
from jaxctrl.core.decoding.particles import ParticleState
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.scored import Scored
from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.lm.stacked_cache import StackedCache
from jaxctrl.core.methods.contract import Method, cache_for
from jaxctrl.core.numerics import arange, round_up
from jaxctrl.errors import require

Tree = TypeVar("Tree")


class Status(enum.IntEnum):
    """Says whether a row runs, has stopped at its stop token, is full at its sampler's `length`, or has failed.

    It fails on a number that is not finite, on running out of room, or where no token is left to draw.
    """

    RUNNING = 0
    STOPPED = 1
    FAILED = 2
    FULL = 3


class Prompts(NamedTuple):
    """Token ids, padded on the right.

    Attributes:
        tokens: Each row has at least one, normally the start token.
        lengths: How many of each row are not padding.
    """

    tokens: Int[Array, "rows positions"]
    lengths: Int[Array, "rows"]

    @classmethod
    def pad(cls, token_ids: Sequence[Sequence[int]], multiple: int = 16) -> Self:
        """Pads to a multiple, so that prompts of similar lengths share compiled code."""
        lengths = [len(row) for row in token_ids]
        require(lengths and min(lengths) > 0, "Give at least one prompt, each with at least one token.")
        tokens = np.zeros((len(lengths), round_up(max(lengths), multiple)), np.int32)
        for row, ids in zip(tokens, token_ids, strict=True):
            row[: len(ids)] = ids
        return cls(*jax.device_put((tokens, np.array(lengths, np.int32))))


class Reading(NamedTuple):
    """What a model's `read` gives for prompts less their last token."""

    hidden: Float[Array, "rows positions width"]
    cache: AnyCache


class Decoder(struct.PyTreeNode):
    """All that a step needs beside the model and the state.

    A sample has `particles` neighbouring rows. They aim at the method's distribution, given the constraint, times
    exp(`strength` * the attribute's score). A `budget` needs `measures_kl`, and that needs
    proposals that have `unsteered`.

    Under a constraint, a particle also loses the weight that top-k, top-p and min-p cut off, which favours likely
    texts. With `keeps_variety` it does not.

    Each step reports so many `alternatives`, and with `reports_scores` the attribute's score.
    """

    method: Method
    sampler: Sampler
    constraint: Constraint | None = None
    attribute: Attribute | None = None
    strength: Float[ArrayLike, "#rows"] = 1.0
    budget: Budget | None = None
    particles: int = struct.field(pytree_node=False, default=1)
    measures_kl: bool = struct.field(pytree_node=False, default=False)
    keeps_variety: bool = struct.field(pytree_node=False, default=False)
    reports_scores: bool = struct.field(pytree_node=False, default=False)
    alternatives: int = struct.field(pytree_node=False, default=0)

    @property
    def weighs_by_score(self) -> bool:
        """Whether particles are weighed by the attribute."""
        return self.attribute is not None and self.particles > 1

    @property
    def tempers_first(self) -> bool:
        """Whether the temperature shapes the distribution that is aimed at, before the weights that lead there."""
        return self.constraint is not None or self.particles > 1

    @property
    def is_scored(self) -> bool:
        """Whether each text is scored as it grows. The last token then takes one more step."""
        return self.weighs_by_score or self.reports_scores

    @property
    def proposer(self) -> Method:
        """The method, wrapped in `Scored` if the texts are."""
        return Scored(self.method, self.attribute) if self.attribute and self.is_scored else self.method


class DecodeState(NamedTuple):
    """The state of a batch between two steps.

    Attributes:
        token: The latest of each row. It belongs to the row's text while its `status` is running.
        status: A `Status` for each row. The other fields are the step's own.
    """

    token: Int[Array, "rows"]
    status: Int[Array, "rows"]
    clock: Int[Array, "rows"]
    written: Int[Array, "rows"]
    room: Int[Array, "rows"]
    keys: Key[Array, "rows"]
    seen: Bool[Array, "rows vocab"]
    method_state: PyTree
    constraint: ConstraintState | None
    particles: ParticleState | None
    spent: Spent | None
    counts: Float[Array, "rows vocab"] | None = None


def sample_keys(
    seed: ArrayLike, prompt_index: Int[ArrayLike, "#rows"], sample_index: Int[ArrayLike, "#rows"]
) -> Key[Array, "rows"]:
    """Returns the keys that `jaxctrl.generate` uses. A sample's key does not depend on its neighbours.

    Args:
        seed: The option of that name.
        prompt_index: The place of each row's prompt.
        sample_index: The place of each row among its prompt's samples.
    """

    def key(prompt: Array, sample: Array) -> Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), prompt), sample)

    return jax.vmap(key)(*jnp.broadcast_arrays(jnp.ravel(prompt_index), jnp.ravel(sample_index)))


def particle_keys(keys: Key[Array, "samples"], particles: int) -> Key[Array, "rows"]:
    """Splits each sample's key among its particles."""
    return keys if particles == 1 else jax.vmap(lambda key: jax.random.split(key, particles))(keys).ravel()


def prefill(
    model: LanguageModel,
    decoder: Decoder,
    prompts: Prompts,
    keys: Key[Array, "rows"],
    capacity: int,
    prompt_of_row: Int[Array, "rows"] | None = None,
    reading: Reading | None = None,
) -> tuple[DecodeState, Text]:
    """Reads each prompt once, unless its `reading` is given. Returns the first state, and the prompts as read."""
    rows = len(keys)
    method = decoder.proposer
    require(
        prompt_of_row is not None or len(prompts.tokens) in (1, rows),
        f"There are {len(prompts.tokens)} prompts and {rows} keys. Give one prompt, or one for each key.",
    )

    def for_each_row(array: Array) -> Array:
        return jnp.broadcast_to(array, (rows, *array.shape[1:])) if prompt_of_row is None else array[prompt_of_row]

    capacity = min(capacity, model.context)
    tokens = prompts.tokens[:, :capacity]
    reading = reading or Reading(*model.read(tokens, prompts.lengths - 1))
    tokens, lengths, (hidden, cache) = jax.tree.map(for_each_row, (tokens, prompts.lengths, reading))
    cache = cache_for(method, cache).grown(capacity)
    positions = arange(tokens.shape[1])[None]
    row_index = arange(rows)
    zeros = jnp.zeros(rows, jnp.int32)
    before_last = positions < lengths[:, None] - 1
    text = Text(tokens, hidden, before_last, jnp.zeros_like(before_last))
    seen = jnp.zeros((rows, model.vocab_size), bool)
    state = DecodeState(
        token=tokens[row_index, lengths - 1],
        status=jnp.full(rows, Status.RUNNING.value, jnp.int32),
        clock=zeros,
        written=zeros,
        room=capacity - lengths,
        keys=keys,
        seen=seen.at[row_index[:, None], tokens].max((positions > 0) & (positions < lengths[:, None])),
        method_state=method.init(model, text, cache),
        constraint=None if decoder.constraint is None else first_constraint_state(decoder.constraint, rows),
        particles=ParticleState.first(rows) if decoder.particles > 1 else None,
        spent=Spent.first(rows) if decoder.measures_kl else None,
        counts=None if decoder.sampler.count_penalties is None else jnp.zeros(seen.shape, jnp.float32),
    )
    return state, text


def insert(batch: Tree, slots: int, slot: Int[ArrayLike, ""], fresh: Tree) -> Tree:
    """Puts one row in a slot. The first axis of each leaf of `batch` is `slots` equal runs, and the row fills a run."""

    def put(leaf: Array, row: Array) -> Array:
        run = len(leaf) // slots
        rows = jnp.broadcast_to(row, (run, *leaf.shape[1:]))
        return jax.lax.dynamic_update_slice_in_dim(leaf, rows, slot * run, 0, allow_negative_indices=False)

    return jax.tree.map(functools.partial(platform.moving, put), batch, fresh)


def without_idle_caches(state: DecodeState) -> DecodeState:
    """Empties the caches of the rows that have ended, since attention costs what the longest row does."""

    def is_cache(part: PyTree) -> bool:
        return isinstance(part, Cache | StackedCache)

    def emptied(part: PyTree) -> PyTree:
        if not is_cache(part):
            return part
        is_running = jnp.expand_dims(state.status == Status.RUNNING.value, range(1, part.length.ndim))
        return part.replace(length=jnp.where(is_running, part.length, 0))

    return state._replace(method_state=jax.tree.map(emptied, state.method_state, is_leaf=is_cache))
