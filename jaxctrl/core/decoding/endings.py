"""How a text that is running out of room comes to the end of a sentence, and stops there."""

import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

TOKENS_IN_A_WORD = 1.4

_WORDS_OF_A_CLAUSE = 14
"""With fewer words than this to go, a sentence is urged to end."""

_URGE_FOR_A_WORD = 0.6
_WORDS_OF_A_SENTENCE = 20
_WORDS_OF_A_LONG_SENTENCE = 30


class TokenKind(enum.IntFlag):
    """The bits that say what a token is like."""

    BEGINS_WITH_SPACE = enum.auto()
    IS_BLANK = enum.auto()
    BREAKS_A_LINE = enum.auto()
    ENDS_A_SENTENCE = enum.auto()
    PROLONGS_A_SENTENCE = enum.auto()
    SPELLS_NULL = enum.auto()


def has(kinds: Int[Array, "*tokens"], kind: TokenKind) -> Bool[Array, "*tokens"]:
    """Tells which tokens are of a kind."""
    return (kinds & kind.value) != 0


def towards_a_full_stop(kinds: Int[Array, "vocab"], room: Float[Array, ""]) -> Float[Array, "vocab"]:
    """Returns what to add to the log-probabilities, where a sentence has `room` for so many more words."""
    urge = _URGE_FOR_A_WORD * (_WORDS_OF_A_CLAUSE - room).clip(0, _WORDS_OF_A_CLAUSE)
    return jnp.select([has(kinds, TokenKind.ENDS_A_SENTENCE), has(kinds, TokenKind.PROLONGS_A_SENTENCE)], [urge, -urge])


def share_that_stops(room: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the chance of ending a text after a sentence, where another would have `room` for so many words."""
    return ((_WORDS_OF_A_LONG_SENTENCE - room) / (_WORDS_OF_A_LONG_SENTENCE - _WORDS_OF_A_SENTENCE)).clip(0, 1)


def diverted(
    log_probs: Float[Array, "tokens"], shares: Float[Array, "tokens"]
) -> tuple[Float[Array, "tokens"], Float[Array, ""]]:
    """Takes a share of each token's probability. Returns the log of what each keeps, and of all that was taken."""
    return log_probs + jnp.log1p(-shares), jax.nn.logsumexp(log_probs + jnp.log(shares))
