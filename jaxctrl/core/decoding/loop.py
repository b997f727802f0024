"""Decoding as pure functions: a scan of the step, or the step on its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from jaxctrl.core.attributes.contract import Attribute, Text
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.state import Decoder, DecodeState, Prompts, particle_keys, prefill
from jaxctrl.core.decoding.step import RUNNING, Step, step
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.lm.families.transformers_gpt2 import as_language_model
from jaxctrl.core.methods.by_function import ProposalFn, as_method
from jaxctrl.core.methods.contract import Method, Proposal
from jaxctrl.core.methods.differentiable import Differentiable
from jaxctrl.core.numerics import arange, largest, narrowed
from jaxctrl.errors import require


class Decoded(NamedTuple):
    """What `decode` returns.

    Attributes:
        tokens: The new tokens. In each row, what lies past its length is padding.
        lengths: How many each row has.
        status: The `Status` that each row ended with.
        losses: The loss before each update of each token.
    """

    tokens: Int[Array, "rows length"]
    lengths: Int[Array, "rows"]
    status: Int[Array, "rows"]
    losses: Float[Array, "rows length updates"]


def decode_start(
    model: LanguageModel,
    method: Method | ProposalFn,
    prompts: Prompts,
    keys: Key[Array, "rows"],
    *,
    capacity: int,
    prompt_of_row: Int[Array, "rows"] | None = None,
) -> DecodeState:
    """Reads the prompts, each once, and returns the state for `decode_step`.

    Args:
        model: The model to steer.
        method: How to steer it.
        prompts: One for each key, or a single one that all rows share, or those that `prompt_of_row` picks.
        keys: One for each row.
        capacity: Static. The most tokens that a row will hold, its prompt included.
        prompt_of_row: Which prompt each row has.
    """
    state, _ = prefill(
        as_language_model(model),
        *narrowed((Decoder(as_method(method), Sampler()), prompts)),
        keys,
        capacity,
        prompt_of_row,
    )
    return jax.tree.map(jnp.copy, state)  # So that it can be donated, it shares no buffer.


def decode_step(
    model: LanguageModel, method: Method | ProposalFn, sampler: Sampler, state: DecodeState
) -> tuple[DecodeState, Proposal]:
    """Adds one token to every running row.

    Args:
        model: As for `decode_start`.
        method: As for `decode_start`.
        sampler: How the token is drawn.
        state: Under `jit`, donate it to update the caches in place.
    """
    state, _, proposal = step(
        as_language_model(model), narrowed(Decoder(Differentiable(as_method(method)), sampler)), state
    )
    return state, proposal


def decode(
    model: LanguageModel,
    method: Method | ProposalFn,
    prompts: Prompts,
    keys: Key[Array, "rows"],
    *,
    length: int,
    sampler: Sampler | None = None,
) -> Decoded:
    """Continues each prompt. It is pure, so wrap it in `jax.jit`.

    Args:
        model: A `LanguageModel`. A `FlaxGPT2LMHeadModel` will do too, but is no pytree, so `jit` cannot take it.
        method: How to steer it. A function is static under `jit`, unless it is wrapped in `ByFunction`.
        prompts: One for each key, or a single one that all rows share.
        keys: One for each row.
        length: Static. The number of new tokens.
        sampler: How each token is drawn; by default from the likeliest ten.
    """
    return _scan(model, Decoder(Differentiable(as_method(method)), sampler or Sampler()), prompts, keys, length)


def decode_constrained(
    model: LanguageModel,
    method: Method | ProposalFn,
    prompts: Prompts,
    keys: Key[Array, "samples"],
    constraint: Constraint | None,
    *,
    length: int,
    sampler: Sampler | None = None,
    particles: int = 1,
    attribute: Attribute | None = None,
) -> Decoded:
    """Continues each prompt, so that every row which has not failed meets a constraint.

    It is pure, so wrap it in `jax.jit`. A text that meets a stop text keeps the token that completed it.

    Args:
        model: As for `decode`.
        method: As for `decode`. What it or the sampler holds for each row, it holds for each particle.
        prompts: As for `decode`.
        keys: One for each text.
        constraint: From `make_constraint`, or None for particles alone.
        length: Static. The most new tokens.
        sampler: As for `decode`.
        particles: Static. Each text is one of so many rows. As they grow in number, and with a `top_k` of 0, it is
            drawn from the method's distribution given the constraint. At temperature 0 they are a beam.
        attribute: Weighs each particle by the exponential of its score.
    """
    require(particles >= 1, "Use at least one particle.")
    sampler = sampler or Sampler()
    sampler = sampler.replace(length=length if sampler.length is None else jnp.minimum(sampler.length, length))
    decoder = Decoder(as_method(method), sampler, constraint, attribute, particles=particles)
    return _scan(model, decoder, prompts, keys, length)


def _scan(
    model: LanguageModel, decoder: Decoder, prompts: Prompts, keys: Key[Array, "samples"], length: int
) -> Decoded:
    """Scans the step. Once all rows have ended, the model is run no more."""
    model = as_language_model(model)
    decoder, prompts = narrowed((decoder, prompts))
    count = decoder.particles
    samples = len(keys)
    require(
        len(prompts.tokens) in (1, samples),
        f"There are {len(prompts.tokens)} prompts and {samples} keys. Give one prompt, or one for each key.",
    )
    prompt_of_row = None if count == 1 else arange(samples).repeat(count) % len(prompts.tokens)
    capacity = prompts.tokens.shape[1] + length
    start, _ = prefill(model, decoder, prompts, particle_keys(keys, count), capacity, prompt_of_row)

    @jax.jit
    def advance(state: DecodeState, _: Step | None) -> tuple[DecodeState, Step]:
        return step(model, decoder, state)[:2]

    def rest(state: DecodeState, last: Step) -> tuple[DecodeState, Step]:
        nothing = jax.tree.map(jnp.zeros_like, (last.tokens, last.losses))
        return state, last._replace(tokens=nothing[0], losses=nothing[1], parents=arange(samples * count))

    def turn(carry: tuple[DecodeState, Step], _: None) -> tuple[tuple[DecodeState, Step], Step]:
        carry = jax.lax.cond(largest(carry[0].status == RUNNING), advance, rest, *carry)
        return carry, carry[1]

    first = jax.tree.map(jnp.zeros_like, advance.eval_shape(start, None)[1])
    (_, last), steps = jax.lax.scan(turn, (start, first), length=length + decoder.weighs_by_score)

    def back(rows: Array, earlier: Step) -> tuple[Array, tuple[Array, Array]]:
        return earlier.parents[rows], (earlier.tokens[rows], earlier.losses[rows])

    tokens, losses = jax.lax.scan(back, last.leaders, steps, reverse=True)[1]
    lengths = last.lengths[last.leaders]
    status = last.status[last.leaders]
    return Decoded(tokens[:length].T, lengths, status, losses[:length].swapaxes(0, 1))


def score(
    model: LanguageModel,
    attribute: Attribute,
    prompts: Prompts,
    tokens: Int[Array, "rows length"],
    lengths: Int[Array, "rows"],
) -> Float[Array, "rows"]:
    """Returns an attribute's score for each prompt followed by its new tokens.

    Args:
        model: It reads the texts unsteered.
        attribute: It needs `score`.
        prompts: As for `decode`.
        tokens: The new tokens, as `decode` returns them.
        lengths: How many of them each row has.
    """
    model = as_language_model(model)
    attribute, prompts, tokens, lengths = narrowed((attribute, prompts, tokens, lengths))
    rows, length = tokens.shape
    joined = jnp.pad(jnp.broadcast_to(prompts.tokens, (rows, prompts.tokens.shape[1])), ((0, 0), (0, length)))
    starts = jnp.broadcast_to(prompts.lengths, (rows,))
    joined = joined.at[arange(rows)[:, None], starts[:, None] + arange(length)[None]].set(tokens)
    return score_texts(model, attribute, Prompts(joined[:, : model.context], starts + lengths), starts)


def score_texts(
    model: LanguageModel, attribute: Attribute, texts: Prompts, starts: Int[Array, "rows"]
) -> Float[Array, "rows"]:
    """Scores whole texts, whose new tokens begin at `starts`."""
    positions = arange(texts.tokens.shape[1])[None]
    present = positions < texts.lengths[:, None]
    hidden, _ = model.read(texts.tokens, texts.lengths)
    return attribute.score(Text(texts.tokens, hidden, present, present & (positions >= starts[:, None])))
