"""The only words that a text may hold, as a trie that tokens walk."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from jaxctrl.core.decoding.automaton import DEAD

BETWEEN_WORDS = 1


class Lexicon(struct.PyTreeNode):
    """A node is the beginning of a word. Only tokens that go on with one need an edge. Its methods take one row.

    Attributes:
        start: The first node.
        from_boundary: Where each token leads from `BETWEEN_WORDS`.
        ends_a_word: The token begins with a character that is no part of a word.
        is_word: A boundary may follow.
        finisher: The next token of a shortest way to finish the word, or `NO_TOKEN`.
        spans: Where a node's edges begin, and how many there are.
        edges: A token, and the node that it leads to.
        lanes: Counts up to the most edges of a node.
    """

    start: Int[Array, ""]
    from_boundary: Int[Array, "vocab"]
    ends_a_word: Bool[Array, "vocab"]
    is_word: Bool[Array, "nodes"]
    finisher: Int[Array, "nodes"]
    spans: Int[Array, "nodes 2"]
    edges: Int[Array, "2 edges"]
    lanes: Int[Array, "lanes"]

    def following(self, node: Int[Array, ""]) -> Int[Array, "vocab"]:
        """Returns where every token leads."""
        tokens, targets = self._edges(node)
        return self._afresh(node, slice(None)).at[tokens].max(targets)

    def after(self, node: Int[Array, ""], token: Int[Array, ""]) -> Int[Array, ""]:
        """Returns where one token leads."""
        tokens, targets = self._edges(node)
        return jnp.maximum(self._afresh(node, token), jnp.max(targets, where=tokens == token, initial=DEAD))

    def _afresh(self, node: Int[Array, ""], tokens: Array | slice) -> Int[Array, "..."]:
        begins_a_word = (node == BETWEEN_WORDS) | (self.is_word[node] & self.ends_a_word[tokens])
        return jnp.where(begins_a_word, self.from_boundary[tokens], DEAD)

    def _edges(self, node: Int[Array, ""]) -> tuple[Int[Array, "lanes"], Int[Array, "lanes"]]:
        first, count = self.spans[node]
        tokens, targets = self.edges.at[:, first + self.lanes].get(mode="clip")
        return tokens, jnp.where(self.lanes < count, targets, DEAD)
