"""An Aho-Corasick automaton for banned entries, kept sparse so that a long list stays small."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

BANNED = 2**30
ROOT, AT_BOUNDARY = 0, 2


class Match(NamedTuple):
    """The longest beginning of an entry that the text ends with, and any bytes of an unfinished character.

    A `state` is twice its node's index, plus one if a boundary would complete an entry. Longer matches are larger.
    While it `is_first`, the continuation has no character yet, and counts as being at a boundary.
    """

    state: Int[Array, "*matches"]
    partial: Int[Array, "*matches"]
    is_first: Bool[Array, "*matches"]


class Bans(struct.PyTreeNode):
    """Its methods take one row. The inputs are the tokens, and then each character that tokens may split.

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

    def states(self, match: Match) -> Int[Array, "vocab"]:
        """After each token."""
        inputs, states = self._edges(match)
        usual = self.usual[self._at_boundary(match)]
        reached = self._settled(match, usual.at[inputs].max(states), slice(None))
        return reached[: len(self.opened)].at[self.closers].set(reached[self.closed[match.partial, :, 0]], mode="drop")

    def after(self, match: Match, token: Int[Array, ""]) -> Match:
        """The same for one token."""
        is_closer = (self.closers == token)[:, None]
        closed = jnp.sum(self.closed[match.partial], axis=0, where=is_closer)
        read, partial = jnp.where(is_closer.any(), closed, jnp.array([token, self.opened[token]]))
        inputs, states = self._edges(match)
        going_on = jnp.max(states, where=inputs == read, initial=ROOT)
        reached = jnp.maximum(self.usual[self._at_boundary(match), read], going_on)
        return Match(self._settled(match, reached, read), partial, match.is_first & self.is_empty[read])

    def _at_boundary(self, match: Match) -> Int[Array, ""]:
        return jnp.where(match.is_first, 1, self.at_boundary[match.state // 2])

    def _edges(self, match: Match) -> tuple[Int[Array, "suffixes lanes"], Int[Array, "suffixes lanes"]]:
        starts, counts = self.spans[match.state // 2].T[:, :, None]
        places = starts + self.lanes[None]
        return self.edges[0, places], jnp.where(self.lanes[None] < counts, self.edges[1, places], ROOT)

    def _settled(self, match: Match, reached: Array, inputs: Array | slice) -> Array:
        reached = jnp.where(self.is_empty[inputs], match.state, reached)
        return jnp.where(self.is_boundary[inputs] & is_pending(match.state), BANNED, reached)


def is_pending(state: Int[Array, "..."]) -> Bool[Array, "..."]:
    return state & 1 == 1
