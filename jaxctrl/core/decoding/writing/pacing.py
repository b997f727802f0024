"""What keeps a text from needing its plan: it is urged towards what it owes, and away from repeating itself."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctrl.core.decoding import endings
from jaxctrl.core.decoding.automaton import NO_TOKEN
from jaxctrl.core.decoding.endings import TOKENS_IN_A_WORD, TokenKind, has
from jaxctrl.core.decoding.writing import plans
from jaxctrl.core.decoding.writing.plans import Plan
from jaxctrl.core.decoding.writing.tallies import ENDING, Role, Standing, Tallies
from jaxctrl.core.numerics import arange

_LEAST_URGE = 1.0
_URGE_AT_A_LINES_START = 2.0
_URGE_WHEN_DUE = 10.0
_URGE_WHEN_OVERDUE = 12.0
_MOST_URGE = 16.0
_AGAINST_CLOSING_EARLY = 6.0
_TOKENS_OF_A_TEXT = 400.0
"""What is owed is spread over the room, or over so many tokens if the room is larger."""

_SOONEST_DUE = 6.0

_REMEMBERED_CONTEXTS = 4096
_FREE_REPEATS = 1
_COST_OF_A_REPEAT = 2.0
_BITS_OF_A_TOKEN = 11
"""Each token moves the hash by so many bits, so that three fill it."""

_SPREAD = 2654435761


class Pace(NamedTuple):
    """How a text has gone so far.

    Attributes:
        waited: The tokens since each tally last came nearer to a rise.
        is_overdue: The model has wanted to end since the last rise of a total that it owes.
        context: A hash of the last three tokens.
        followers: The token that came after each hash.
        repeats: How many tokens running have been those.
    """

    waited: Int[Array, "*rows tallies"]
    is_overdue: Bool[Array, "*rows"]
    context: UInt32[Array, "*rows"]
    followers: Int[Array, "*rows contexts"]
    repeats: Int[Array, "*rows"]

    @classmethod
    def first(cls, tallies: int) -> Self:
        """Returns the pace before any token."""
        followers = jnp.full(_REMEMBERED_CONTEXTS, NO_TOKEN, jnp.int32)
        return cls(jnp.zeros(tallies, jnp.int32), jnp.bool_(False), jnp.uint32(0), followers, jnp.int32(0))

    def after(self, token: Int[Array, ""], is_blank: Bool[Array, ""], effects: Int[Array, "tallies"]) -> "Pace":
        """Takes in a token, with its effects on the tallies that are owed."""
        has_risen = effects > 1
        has_moved_on = has_risen | ((effects == 1) & ~is_blank)
        return Pace(
            waited=jnp.where(has_moved_on, 0, self.waited + 1),
            is_overdue=self.is_overdue & ~has_risen.any(),
            context=(self.context << _BITS_OF_A_TOKEN) ^ token.astype(jnp.uint32),
            followers=self.followers.at[self._place].set(token),
            repeats=jnp.where(self.followers[self._place] == token, self.repeats + 1, 0),
        )

    def against_loops(self, vocab_size: int) -> Float[Array, "vocab"]:
        """Weighs down the token that would go on with a repeat, by more as the repeat grows."""
        cost = _COST_OF_A_REPEAT * (self.repeats - _FREE_REPEATS).clip(min=0).astype(jnp.float32)
        return jnp.where(arange(vocab_size) == self.followers[self._place], -cost, 0.0)

    @property
    def _place(self) -> UInt32[Array, ""]:
        return (self.context * jnp.uint32(_SPREAD)) // jnp.uint32(2**32 // _REMEMBERED_CONTEXTS)


def owed(tallies: Tallies, standing: Standing) -> Int[Array, "tallies"]:
    """Returns how many each tally lacks, of those that a text does not gain just by going on."""
    is_urged = tallies.has_role(Role.OTHER) | tallies.has_role(Role.BLOCK)
    return jnp.where(is_urged, (tallies.least - tallies.totals(standing)).clip(min=0), 0).at[ENDING].set(0)


def room(tallies: Tallies, plan: Plan, left: Int[Array, ""]) -> Float[Array, ""]:
    """Returns how many more words the model may write, by the length and by any count of words."""
    is_words = tallies.has_role(Role.WORDS)
    padding = jnp.where(is_words, plan.times[:-1], 0)
    by_count = jnp.min(plan.spare + padding, where=is_words, initial=jnp.iinfo(jnp.int32).max)
    tokens = left + 1 - plans.size(tallies, plan) + jnp.sum(padding * plans.piece_sizes(tallies, plan)[:-1])
    return jnp.minimum(by_count.astype(jnp.float32), tokens.astype(jnp.float32) / TOKENS_IN_A_WORD)


def urges(
    tallies: Tallies,
    kinds: Int[Array, "vocab"],
    effects: Int[Array, "tallies vocab"],
    *,
    standing: Standing,
    plan: Plan,
    pace: Pace,
    words: Float[Array, ""],
) -> Float[Array, "vocab"]:
    """Returns what to add to the log-probabilities, where there is room for so many `words`."""
    node = standing.nodes[ENDING]
    is_at_rest = tallies.is_whole[node] | tallies.is_line_start[node]
    lacking = jnp.minimum(owed(tallies, standing), plan.times[:-1]).astype(jnp.float32)
    due_after = ((TOKENS_IN_A_WORD * words).clip(max=_TOKENS_OF_A_TEXT) / (lacking + 1)).clip(min=_SOONEST_DUE)
    strengths = _LEAST_URGE + _URGE_WHEN_DUE * jnp.square(pace.waited.astype(jnp.float32) / due_after)
    strengths += jnp.where(tallies.is_line_start[node] & tallies.has_role(Role.BLOCK), _URGE_AT_A_LINES_START, 0.0)
    strengths += jnp.where(pace.is_overdue, _URGE_WHEN_OVERDUE, 0.0)
    strengths = jnp.where(lacking > 0, strengths.clip(max=_MOST_URGE), 0.0)

    is_nearer = (effects > 0) & (effects % 2 == 1)
    towards = jnp.max(jnp.where(is_nearer, strengths[:, None], 0.0), axis=0)
    towards = jnp.where(has(kinds, TokenKind.BREAKS_A_LINE) & ~is_at_rest, 0.0, towards)
    towards -= jnp.where(is_nearer[ENDING] & ~plan.owes_nothing, _AGAINST_CLOSING_EARLY, 0.0)

    # The room is shared with the sentences and the blocks that are still to come.
    is_part = tallies.has_role(Role.SENTENCES) | tallies.has_role(Role.BLOCK)
    parts = jnp.max(plan.times[:-1], where=is_part, initial=0)
    lacks_words = jnp.any(tallies.has_role(Role.WORDS) & (plan.times[:-1] > 0))
    stopping = endings.towards_a_full_stop(kinds, words / (1 + parts).astype(jnp.float32))
    stopping = jnp.where(is_at_rest | (lacks_words & (parts == 0)), 0.0, stopping)
    return towards + stopping + pace.against_loops(len(kinds))


def share_that_stops(tallies: Tallies, standing: Standing, plan: Plan, words: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the chance that the text ends here, should the model go on to another sentence."""
    is_full = jnp.any(tallies.has_role(Role.SENTENCES) & (plan.spare <= 0))
    share = jnp.where(is_full, 1.0, endings.share_that_stops(words))
    return jnp.where(tallies.is_whole[standing.nodes[ENDING]], share, 0.0)
