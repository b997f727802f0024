"""Where a shape rules out what the model meant, its probability goes to the nearest thing that the shape allows."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.core.decoding import endings
from jaxctrl.core.decoding.automaton import NO_TOKEN
from jaxctrl.core.decoding.endings import TokenKind, has


class Intents(struct.PyTreeNode):
    """What that takes to know of a shape's nodes. Its methods take one row.

    Attributes:
        takes_null: A JSON value is due, and may be null.
        is_whole_json: The JSON so far is whole, though a digit or another call may follow.
        is_prose: The shape is a pattern with room for sentences.
        room: The most words that may follow.
        closing: Where only fixed text is still owed, its next token; else `NO_TOKEN`.
    """

    takes_null: Bool[Array, "nodes"]
    is_whole_json: Bool[Array, "nodes"]
    is_prose: Bool[Array, ""]
    room: Int[Array, "nodes"]
    closing: Int[Array, "nodes"]

    def with_fair_null(
        self, kinds: Int[Array, "vocab"], node: Int[Array, ""], scores: Float[Array, "vocab"], is_allowed: Array
    ) -> Float[Array, "vocab"]:
        """Leaves null only its own probability. A model that would write a number in quotes has a number in mind."""
        is_null = has(kinds, TokenKind.SPELLS_NULL)
        meant = jax.nn.logsumexp(scores, where=~is_null)
        allowed = jax.nn.logsumexp(scores, where=~is_null & is_allowed)
        applies = self.takes_null[node] & jnp.isfinite(allowed)
        return jnp.where(applies & is_null, scores - (meant - allowed), scores)

    def moving_on(
        self, node: Int[Array, ""], scores: Float[Array, "vocab"], is_allowed: Array, is_end: Bool[Array, "vocab"]
    ) -> Float[Array, ""]:
        """Returns the score of ending whole JSON, because the model would go on with something else."""
        may_end = self.is_whole_json[node] & jnp.any(is_end & is_allowed & jnp.isfinite(scores))
        return jax.nn.logsumexp(scores, where=may_end & ~is_allowed)

    def with_an_ending(
        self,
        kinds: Int[Array, "vocab"],
        scores: Float[Array, "vocab"],
        is_end: Bool[Array, "vocab"],
        *,
        node: Int[Array, ""],
        last_token: Int[Array, ""],
        is_acceptable: Bool[Array, ""],
        spare_tokens: Int[Array, ""],
    ) -> tuple[Float[Array, "vocab"], Float[Array, ""]]:
        """Brings prose to the end of a sentence in time. Returns the tokens' scores, and that of closing the text."""
        pattern_room = self.room[node].astype(jnp.float32)
        room = jnp.minimum(pattern_room, spare_tokens.astype(jnp.float32) / endings.TOKENS_IN_A_WORD)
        is_whole = has(kinds[last_token], TokenKind.ENDS_A_SENTENCE)
        can_close = is_acceptable | (self.closing[node] != NO_TOKEN)
        urged = jax.nn.log_softmax(
            scores + jnp.where(can_close & ~is_whole, endings.towards_a_full_stop(kinds, room), 0)
        )

        stopping = jnp.where(is_whole | (pattern_room == 0), endings.share_that_stops(room), 0.0)
        shares = jnp.where(has(kinds, TokenKind.BEGINS_WITH_SPACE), stopping, 0.0)
        shares = jnp.where(is_end & ~is_acceptable, 1.0, shares)
        kept, closing = endings.diverted(urged, jnp.where(can_close, shares, 0.0))
        return jnp.where(self.is_prose, kept, scores), jnp.where(self.is_prose, closing, -jnp.inf)
