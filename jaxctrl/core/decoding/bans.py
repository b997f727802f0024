"""An Aho-Corasick automaton for banned entries, kept sparse so that a long list stays small."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

PENDING = 1
BANNED = 2**30
ROOT = 0
AT_BOUNDARY = 2


class Match(NamedTuple):
    """The longest beginning of an entry that the text ends with, and any bytes of an unfinished character.

    A state is twice its node's index, plus one if a boundary would complete an entry. Longer matches are larger.
    There are two: for the text with its prompt, and for the continuation alone, which begins at a boundary.
    """

    states: Int[Array, "*matches 2"]
    partial: Int[Array, "*matches"]

    @property
    def is_pending(self) -> Bool[Array, "*matches"]:
        """Whether a boundary would complete a banned entry."""
        return (self.states & PENDING).any(axis=-1)


class Bans(struct.PyTreeNode):
    """The tables of some bans, whose methods take one row. The inputs are the tokens, and then split characters.

    Attributes:
        usual: The state that an input leads to by itself: inside a word, and at a boundary.
        at_boundary: Whether a node's text ends at a boundary.
        spans: For each suffix of a node that is a node too, where its edges start and how many there are.
        edges: An input, and the state that it leads to by going on with a match.
        lanes: Counts up to the most edges of a node.
        is_boundary: The input begins with a boundary.
        is_empty: It has no whole character.
        opened: The unfinished character that a token leaves; 0 for none, or one that no entry has.
        closers: The tokens that only go on with a character.
        closed: The input that each stands for after an unfinished character, and the one that it leaves.
    """

    usual: Int[Array, "2 inputs"]
    at_boundary: Int[Array, "nodes"]
    spans: Int[Array, "nodes suffixes 2"]
    edges: Int[Array, "2 edges"]
    lanes: Int[Array, "lanes"]
    is_boundary: Bool[Array, "inputs"]
    is_empty: Bool[Array, "inputs"]
    opened: Int[Array, "vocab"]
    closers: Int[Array, "closers"]
    closed: Int[Array, "partials closers 2"]

    def verdicts(self, match: Match) -> Int[Array, "vocab"]:
        """Returns for each token `BANNED`; `PENDING`, if a boundary after it would complete an entry; or 0."""
        inputs, states = self._edges(match.states)
        usual = self.usual[self.at_boundary[match.states // 2].max()]
        reached = _verdict(usual).at[inputs].max(_verdict(states))
        reached = self._settled(match.is_pending.astype(jnp.int32), reached, slice(None))
        return reached[: len(self.opened)].at[self.closers].set(reached[self.closed[match.partial, :, 0]], mode="drop")

    def after(self, match: Match, token: Int[Array, ""]) -> Match:
        """Returns the match after a token."""
        is_closer = (self.closers == token)[:, None]
        closed = jnp.sum(self.closed[match.partial], axis=0, where=is_closer, dtype=jnp.int32)
        read, partial = jnp.where(is_closer.any(), closed, jnp.array([token, self.opened[token]]))
        inputs, states = self._edges(match.states)
        going_on = jnp.max(states, axis=(1, 2), where=inputs == read, initial=ROOT)
        reached = jnp.maximum(self.usual[self.at_boundary[match.states // 2], read], going_on)
        return Match(self._settled(match.states, reached, read), partial)

    def _edges(self, states: Int[Array, "2"]) -> tuple[Int[Array, "2 suffixes lanes"], Int[Array, "2 suffixes lanes"]]:
        spans = self.spans[states // 2]
        lanes = self.lanes[None, None]
        places = spans[..., :1] + lanes
        return self.edges[0, places], jnp.where(lanes < spans[..., 1:], self.edges[1, places], ROOT)

    def _settled(self, before: Array, reached: Array, inputs: Array | slice) -> Array:
        reached = jnp.where(self.is_empty[inputs], before, reached)
        return jnp.where(self.is_boundary[inputs] & (before & PENDING == PENDING), BANNED, reached)


def _verdict(states: Int[Array, "..."]) -> Int[Array, "..."]:
    return states & (BANNED | PENDING)
