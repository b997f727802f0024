"""Drawing a token from a distribution."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from jaxctrl.core import platform
from jaxctrl.core.numerics import arange, argmax, largest, per_row

_LEAST_ALLOWED = -1e30
"""So that an allowed token is drawn even where the method proposes none of them."""

_USUAL_NUCLEUS = 1024
_BITS_OF_A_PROBABILITY = 30

LEAST_LOG_PROB = -80.0
"""So that a token which a constraint needs is drawn even where the method does not propose it."""

TokenAt = Callable[[Int[Array, "rows"], Int[Array, "rows"]], Int[Array, "rows"]]
"""From rows, and a place among the candidates of each, to those tokens."""


class Sampler(struct.PyTreeNode):
    """Applies, in order, the penalties, the logit bias, the temperature, top-k, top-p and min-p.

    All fields but `top_k` are traced, and may hold one value for each row. One that is None costs nothing.

    Attributes:
        temperature: Divides the log-probabilities; 0 is greedy.
        top_k: Keeps this many tokens; 0 for all.
        top_p: Keeps the fewest tokens that hold this much probability. None spares a sort.
        repetition_penalty: Multiplies the log-probability of every token that the text already has.
        stop_tokens: Each ends a row, is not part of its text, and is never penalised. By default none does.
        length: Ends a row after this many new tokens. None leaves that to the loop.
        allowed: No other token is drawn.
        allowed_first: Nor is any other drawn as the first new token.
        unpenalised: The repetition penalty spares these tokens.
        logit_bias: Is added to the log-probabilities.
        min_length: No stop token is drawn before this many new tokens.
        min_p: Drops the tokens that have less than this share of the likeliest one's probability.
        row_top_k: Keeps fewer tokens than `top_k`, with no new compile.
        logit_penalty: Divides the positive logit of every token that the text has, and multiplies a negative one.
            That is the penalty of CTRL (Keskar et al. 2019) and of transformers.
        first_token: The prompt's first token, which only that penalty counts.
        count_penalties: OpenAI's two. They lower a token's score once if it was written, and once for each time.
    """

    temperature: Float[ArrayLike, "#rows"] = 1.0
    top_k: int = struct.field(pytree_node=False, default=10)
    top_p: Float[ArrayLike, "#rows"] | None = None
    repetition_penalty: Float[ArrayLike, "#rows"] = 1.0
    stop_tokens: tuple[Int[ArrayLike, "#rows"], ...] = ()
    length: Int[ArrayLike, "#rows"] | None = None
    allowed: Bool[ArrayLike, "#rows vocab"] | None = None
    allowed_first: Bool[ArrayLike, "#rows vocab"] | None = None
    unpenalised: Bool[ArrayLike, "#rows vocab"] | None = None
    logit_bias: Float[ArrayLike, "#rows vocab"] | None = None
    min_length: Int[ArrayLike, "#rows"] | None = None
    min_p: Float[ArrayLike, "#rows"] | None = None
    row_top_k: Int[ArrayLike, "#rows"] | None = None
    logit_penalty: Float[ArrayLike, "#rows"] | None = None
    first_token: Int[ArrayLike, "#rows"] | None = None
    count_penalties: tuple[Float[ArrayLike, "#rows"], Float[ArrayLike, "#rows"]] | None = None

    def stops(self, tokens: Int[Array, "#rows ..."]) -> Bool[Array, "#rows ..."]:
        """Tells which of the tokens end a row."""
        matches = (tokens == per_row(stop, tokens) for stop in self.stop_tokens)
        return functools.reduce(jnp.logical_or, matches, jnp.zeros(tokens.shape, bool))


def with_logit_penalty(
    sampler: Sampler,
    log_probs: Float[Array, "rows vocab"],
    logits: Float[Array, "rows vocab"],
    seen: Bool[Array, "rows vocab"],
) -> Float[Array, "rows vocab"]:
    """Changes the log-probabilities by as much as `logit_penalty` changes the raw logits."""
    if sampler.logit_penalty is None:
        return log_probs
    if sampler.first_token is not None:
        seen |= arange(seen.shape[1])[None] == per_row(sampler.first_token, seen)
    penalty = per_row(sampler.logit_penalty, logits)
    change = logits * jnp.where(logits > 0, 1 / penalty - 1, penalty - 1)
    return jax.nn.log_softmax(log_probs + jnp.where(seen & jnp.isfinite(logits), change, 0.0))


def with_count_penalties(
    sampler: Sampler, scores: Float[Array, "rows vocab"], counts: Float[Array, "rows vocab"] | None
) -> Float[Array, "rows vocab"]:
    """Applies the presence and the frequency penalty, by how often each token was written."""
    if sampler.count_penalties is None or counts is None:
        return scores
    presence, frequency = (per_row(penalty, scores) for penalty in sampler.count_penalties)
    return scores - presence * counts.clip(max=1) - frequency * counts


def adjusted(
    sampler: Sampler, log_probs: Float[Array, "rows vocab"], seen: Bool[Array, "rows vocab"], clock: Int[Array, "rows"]
) -> Float[Array, "rows vocab"]:
    """Applies the penalty and the bias, and rules out the tokens that may not be drawn at each row's `clock`."""
    is_end = sampler.stops(arange(log_probs.shape[1])[None])
    index = clock[:, None]
    is_spared = is_end if sampler.unpenalised is None else is_end | sampler.unpenalised
    scores = jnp.where(seen & ~is_spared, log_probs * per_row(sampler.repetition_penalty, log_probs), log_probs)
    if sampler.logit_bias is not None:
        scores += sampler.logit_bias
    masks: list[ArrayLike] = [] if sampler.allowed is None else [sampler.allowed]
    if sampler.allowed_first is not None:
        masks.append((index > 0) | sampler.allowed_first)
    if sampler.min_length is not None:
        masks.append((index >= per_row(sampler.min_length, index)) | ~is_end)
    if not masks:
        return scores
    return jnp.where(functools.reduce(jnp.logical_and, masks), jnp.maximum(scores, _LEAST_ALLOWED), -jnp.inf)


def draw(sampler: Sampler, keys: Key[Array, "rows"], scores: Float[Array, "rows choices"]) -> Int[Array, "rows"]:
    """Draws under the temperature, top-k, top-p and min-p."""
    if sampler.top_k == 0 and sampler.top_p is not None and platform.on_cpu() and scores.shape[1] > _USUAL_NUCLEUS:
        return _drawn_with_few_sorts(sampler, keys, scores)
    return _drawn(sampler, keys, *_top(sampler, scores))


def candidates(
    sampler: Sampler, scores: Float[Array, "rows choices"]
) -> tuple[Float[Array, "rows candidates"], TokenAt]:
    """Returns the scores that top-k, top-p and min-p leave, and which tokens they belong to."""
    if sampler.top_k == 0 and sampler.top_p is not None:
        scores = jnp.where(_is_in_nucleus(per_row(sampler.top_p, scores), scores), scores, -jnp.inf)
        sampler = sampler.replace(top_p=None)
    best, token_at = _top(sampler, scores)
    return _truncated(sampler, best), token_at


def _is_in_nucleus(top_p: Float[Array, "#rows 1"], scores: Float[Array, "rows choices"]) -> Bool[Array, "rows choices"]:
    """Finds the least probability that top-p keeps, bit by bit. That takes a fraction of a sort's time."""
    probs = jax.nn.softmax(scores.astype(jnp.float32))
    bits = jax.lax.bitcast_convert_type(probs, jnp.int32)  # They are in the order of the numbers.

    def refined(least: Int[Array, "rows 1"], bit: Int[Array, ""]) -> tuple[Array, None]:
        held = jnp.where(bits >= (least | bit), probs, 0).sum(axis=-1, keepdims=True)
        return jnp.where(held >= top_p, least | bit, least), None

    highest_first = jnp.left_shift(1, arange(_BITS_OF_A_PROBABILITY)[::-1])
    least, _ = jax.lax.scan(refined, jnp.zeros_like(bits[:, :1]), highest_first)
    return (bits >= least) | (top_p >= 1)


def _drawn(
    sampler: Sampler, keys: Key[Array, "rows"], best: Float[Array, "rows candidates"], token_at: TokenAt
) -> Int[Array, "rows"]:
    scores = _truncated(sampler, tempered(sampler, best))
    return token_at(arange(len(best)), choose(keys, scores, sampler.temperature))


def _drawn_with_few_sorts(
    sampler: Sampler, keys: Key[Array, "rows"], scores: Float[Array, "rows vocab"]
) -> Int[Array, "rows"]:
    """Sorts only the rows with a wide nucleus, since on a CPU a sort can cost more than the model.

    The others draw what they would have: the noise of the first ranks does not depend on how many follow.
    """
    settings = Sampler(sampler.temperature, top_k=0, top_p=sampler.top_p, min_p=sampler.min_p)
    whole = jax.tree.map(lambda setting: jnp.broadcast_to(jnp.ravel(setting), len(scores)), settings)
    head = whole.replace(top_k=_USUAL_NUCLEUS)
    best, token_at = _top(head, scores)
    share = jnp.exp(tempered(head, best)).sum(axis=-1) / jnp.exp(tempered(head, scores)).sum(axis=-1)
    from_head = _drawn(head.replace(top_p=whole.top_p / share), jax.random.clone(keys), best, token_at)

    def from_all(row: Int[Array, ""]) -> Int[Array, ""]:
        own = jax.tree.map(lambda setting: setting[row], whole)
        return _drawn(own, jax.random.clone(keys)[row][None], *_top(own, scores[row][None]))[0]

    is_wide = share <= whole.top_p
    return jax.lax.map(
        lambda row: jax.lax.cond(largest(is_wide[row]), from_all, lambda row: from_head[row], row), arange(len(scores))
    )


def _descending(scores: Float[Array, "rows vocab"]) -> Float[Array, "rows vocab"]:
    """Sorts each row. On a CPU, XLA sorts bare integers six times faster than floats with their indices."""

    def turned(bits: Array) -> Array:
        return jnp.where(bits >> 31, bits, bits ^ 0x7FFFFFFF)

    ordered = jax.lax.sort(turned(jax.lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.uint32)))
    return jax.lax.bitcast_convert_type(turned(ordered), jnp.float32)


def _with_rank(
    scores: Float[Array, "rows vocab"], ranked: Float[Array, "rows vocab"], rank: Int[Array, "rows 1"]
) -> Int[Array, "rows"]:
    """Finds the token that has a rank. Among equal scores the first token ranks first, as in `top_k`."""
    score = jnp.take_along_axis(ranked, rank, axis=-1)
    ties = jnp.cumsum(scores == score, axis=-1, dtype=jnp.int32)
    above = jnp.sum(scores > score, axis=-1, keepdims=True, dtype=jnp.int32)
    return argmax(ties > rank - above)


def tempered(sampler: Sampler, scores: Float[Array, "rows choices"]) -> Float[Array, "rows choices"]:
    """Divides the scores by the temperature, unless that is 0."""
    temperature = per_row(sampler.temperature, scores)
    return (scores - scores.max(axis=-1, keepdims=True)) / jnp.where(temperature > 0, temperature, 1)


def _top(sampler: Sampler, scores: Float[Array, "rows choices"]) -> tuple[Float[Array, "rows candidates"], TokenAt]:
    """Returns the candidates' scores, the best first unless all are drawn from, and which tokens they are."""
    if sampler.top_k:
        best, tokens = jax.lax.top_k(scores, min(sampler.top_k, scores.shape[1]))
        return best, lambda rows, places: tokens[rows, places]
    if sampler.top_p is None:
        return scores, lambda _, places: places
    ranked = _descending(scores)
    return ranked, lambda rows, places: _with_rank(scores[rows], ranked[rows], places[:, None])


def _truncated(sampler: Sampler, scores: Float[Array, "rows candidates"]) -> Float[Array, "rows candidates"]:
    if sampler.row_top_k is not None:
        scores = jnp.where(arange(scores.shape[1])[None] < per_row(sampler.row_top_k, scores), scores, -jnp.inf)
    if sampler.top_p is not None:
        probs = jax.nn.softmax(scores)
        top_p = per_row(sampler.top_p, scores)
        scores = jnp.where((probs.cumsum(axis=-1) - probs < top_p) | (top_p >= 1), scores, -jnp.inf)
    if sampler.min_p is not None:
        least = scores.max(axis=-1, keepdims=True) + jnp.log(per_row(sampler.min_p, scores))
        scores = jnp.where(scores >= least, scores, -jnp.inf)
    return scores


def choose(
    keys: Key[Array, "rows"], scores: Float[Array, "rows choices"], temperature: Float[ArrayLike, "#rows"]
) -> Int[Array, "rows"]:
    """Draws by the scores, or at a temperature of 0 takes the best."""
    noise = jax.vmap(lambda key: jax.random.gumbel(key, scores.shape[1:], jnp.float32))(keys)
    return argmax(jnp.where(per_row(temperature, scores) > 0, scores + noise, scores))
