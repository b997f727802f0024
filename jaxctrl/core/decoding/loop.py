"""The decoding loop. `decode` runs it to the end at once, and `generate` and `stream` a token at a time."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from jaxctrl.core.attributes.contract import Attribute, Text
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.core.numerics import round_up
from jaxctrl.errors import require


class Status(enum.IntEnum):
    """A row stops at its stop token, and is full at its sampler's `length`.

    It fails on a number that is not finite, or on running out of room.
    """

    RUNNING = 0
    STOPPED = 1
    FAILED = 2
    FULL = 3


class Prompts(NamedTuple):
    """Token ids, padded on the right. Each row has at least one, normally the start token."""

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
        return cls(jnp.asarray(tokens), jnp.asarray(np.array(lengths, np.int32)))


class DecodeState(NamedTuple):
    """`token` is the latest of each row, and belongs to its text while the row's `status` is running."""

    token: Int[Array, "rows"]
    status: Int[Array, "rows"]
    new_tokens: Int[Array, ""]
    room: Int[Array, "rows"]
    keys: Key[Array, "rows"]
    seen: Bool[Array, "rows vocab"]
    method_state: Any


class Decoded(NamedTuple):
    """The new tokens. In each row, what lies past `lengths` is padding."""

    tokens: Int[Array, "rows length"]
    lengths: Int[Array, "rows"]
    status: Int[Array, "rows"]
    losses: Float[Array, "rows length updates"]


class Steps(NamedTuple):
    """What each step gave: a token, which counts while the status is running, and its log-probability."""

    tokens: Int[Array, "rows *steps"]
    status: Int[Array, "rows *steps"]
    losses: Float[Array, "rows *steps updates"]
    log_probs: Float[Array, "rows *steps"]

    def lengths(self) -> Any:
        return (self.status == Status.RUNNING.value).sum(axis=1, dtype=np.int32)


def sample_keys(
    seed: int, prompt_index: Int[ArrayLike, "#rows"], sample_index: Int[ArrayLike, "#rows"]
) -> Key[Array, "rows"]:
    """The keys that `jaxctrl.generate` uses. A sample's key does not depend on its neighbours."""

    def key(prompt: Array, sample: Array) -> Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), prompt), sample)

    return jax.vmap(key)(*jnp.broadcast_arrays(jnp.ravel(prompt_index), jnp.ravel(sample_index)))


def decode_start(
    model: LanguageModel,
    method: Method,
    prompts: Prompts,
    keys: Key[Array, "rows"],
    *,
    capacity: int,
    prompt_of_row: Int[Array, "rows"] | None = None,
) -> DecodeState:
    """Reads the prompts: one for each key, or a single one that all rows share, or those that `prompt_of_row` picks.

    Each is read once. `capacity` is static, and is the most tokens that a row will hold, its prompt included.
    """
    rows = len(keys)
    require(
        prompt_of_row is not None or len(prompts.tokens) in (1, rows),
        f"There are {len(prompts.tokens)} prompts and {rows} keys. Give one prompt, or one for each key.",
    )

    def for_each_row(array: Array) -> Array:
        return jnp.broadcast_to(array, (rows, *array.shape[1:])) if prompt_of_row is None else array[prompt_of_row]

    capacity = min(capacity, model.context)
    tokens = prompts.tokens[:, :capacity]
    tokens, lengths, (hidden, cache) = jax.tree.map(
        for_each_row, (tokens, prompts.lengths, model.read(tokens, prompts.lengths - 1))
    )
    cache = (cache if method.takes_any_cache else cache.unstacked()).grown(capacity)
    positions = jnp.arange(tokens.shape[1])[None]
    before_last = positions < lengths[:, None] - 1
    text = Text(tokens, hidden, before_last, jnp.zeros_like(before_last))
    row_index = jnp.arange(rows)
    seen = jnp.zeros((rows, model.vocab_size), bool)
    seen = seen.at[row_index[:, None], tokens].max((positions > 0) & (positions < lengths[:, None]))
    return DecodeState(
        token=tokens[row_index, lengths - 1],
        status=jnp.full(rows, Status.RUNNING.value, jnp.int32),
        new_tokens=jnp.zeros((), jnp.int32),
        room=capacity - lengths,
        keys=keys,
        seen=seen,
        method_state=method.init(model, text, cache),
    )


def decode_step(
    model: LanguageModel, method: Method, sampler: Sampler, state: DecodeState
) -> tuple[DecodeState, Proposal]:
    """Adds one token to every running row. Under `jit`, donate `state` to update the caches in place."""
    method_state, proposal = method.step(model, state.method_state, state.token, state.new_tokens)
    keys = jax.vmap(jax.random.fold_in, (0, None))(state.keys, state.new_tokens)
    token = sampler.draw(keys, proposal.log_probs, state.seen)
    sound = jnp.isfinite(proposal.losses).all(axis=-1) & jnp.isfinite(proposal.log_probs.max(axis=-1))
    full = sampler.length is not None and state.new_tokens >= sampler.length
    outcome = jnp.select(
        [full, ~sound | (state.new_tokens >= state.room), sampler.stops(token)],
        [Status.FULL.value, Status.FAILED.value, Status.STOPPED.value],
        Status.RUNNING.value,
    )
    status = jnp.where(state.status == Status.RUNNING.value, outcome, state.status)
    token = jnp.where(status == Status.RUNNING.value, token, 0)
    seen = state.seen.at[jnp.arange(len(token)), token].set(True)
    return DecodeState(token, status, state.new_tokens + 1, state.room, state.keys, seen, method_state), proposal


def decode_steps(
    model: LanguageModel, method: Method, sampler: Sampler, state: DecodeState, *, count: int
) -> tuple[DecodeState, Steps]:
    """The loop itself. `count` is static. Once all rows have ended, the model is run no more."""

    @jax.jit
    def step(state: DecodeState) -> tuple[DecodeState, Steps]:
        state, proposal = decode_step(model, method, sampler, state)
        drawn = jnp.take_along_axis(proposal.log_probs, state.token[:, None], axis=-1)[:, 0]
        return state, Steps(state.token, state.status, proposal.losses, drawn)

    def rest(state: DecodeState) -> tuple[DecodeState, Steps]:
        return state, jax.tree.map(jnp.zeros_like, step.eval_shape(state)[1])._replace(status=state.status)

    def turn(state: DecodeState, _: None) -> tuple[DecodeState, Steps]:
        return (
            step(state)
            if count == 1
            else jax.lax.cond(jnp.any(state.status == Status.RUNNING.value), step, rest, state)
        )

    state, steps = jax.lax.scan(turn, state, length=count)
    return state, jax.tree.map(lambda array: array.swapaxes(0, 1), steps)


def decode(
    model: LanguageModel,
    method: Method,
    prompts: Prompts,
    keys: Key[Array, "rows"],
    *,
    length: int,
    sampler: Sampler | None = None,
) -> Decoded:
    """Continues each prompt by `length` tokens, which is static. Pure, so wrap it in `jax.jit`."""
    start = decode_start(model, method, prompts, keys, capacity=prompts.tokens.shape[1] + length)
    end, steps = decode_steps(model, method, sampler or Sampler(), start, count=length)
    return Decoded(steps.tokens, steps.lengths(), end.status, steps.losses)


def score(
    model: LanguageModel,
    attribute: Attribute,
    prompts: Prompts,
    tokens: Int[Array, "rows length"],
    lengths: Int[Array, "rows"],
) -> Float[Array, "rows"]:
    """The attribute's score for each prompt followed by its new tokens, as `decode` returns them."""
    rows, length = tokens.shape
    joined = jnp.pad(jnp.broadcast_to(prompts.tokens, (rows, prompts.tokens.shape[1])), ((0, 0), (0, length)))
    starts = jnp.broadcast_to(prompts.lengths, (rows,))[:, None]
    joined = joined.at[jnp.arange(rows)[:, None], starts + jnp.arange(length)[None]].set(tokens)
    joined = joined[:, : model.context]
    positions = jnp.arange(joined.shape[1])[None]
    present = positions < starts + lengths[:, None]
    return attribute.score(Text(joined, model.prefill(joined).hidden, present, present & (positions >= starts)))
