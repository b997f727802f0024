"""Small automata that read a text side by side, each with a count. So their sizes add, and do not multiply."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from jaxctrl.core.decoding.automaton import DEAD

ENDING = 0
"""The place of the tally that follows sentences and the closing."""

FORBIDDEN = -1
NO_PIECE = -1


class Role(enum.IntEnum):
    """What a tally counts. A `BLOCK` is a bullet, a line or a paragraph."""

    OTHER = 0
    WORDS = 1
    SENTENCES = 2
    BLOCK = 3


class Standing(NamedTuple):
    """Each tally's node, and what it has counted for good."""

    nodes: Int[Array, "*rows tallies"]
    counts: Int[Array, "*rows tallies"]


class Tallies(struct.PyTreeNode):
    """The tables of all the tallies, end to end. Its methods take one row.

    A *piece* is a fixed run of tokens that a plan can write. Piece 0 is the opening, and piece k raises tally k.
    The others end a text. A node's moves are one for each piece, and then one for each class of tokens.

    Attributes:
        start: Each tally's first node.
        least: What each must have counted at the end.
        most: What it may have.
        steady: What a piece adds to each tally when it is written once more.
        labels: The place of each token's move among a node's.
        first_move: Where a node's moves begin.
        targets: The node that a move leads to.
        gains: What it counts for good.
        effects: `FORBIDDEN`; or twice its rise of the total, plus 1 if it comes nearer to the next rise.
        pending: What the end of the text would add to the count. With it, the count is the *total*.
        may_end: The text is not in the middle of a character, nor of anything else that must be finished.
        finisher: Where it is, the next token of a shortest way out; else `NO_TOKEN`.
        nearing: Where what it counts has been begun, the next token of a shortest way to complete that.
        ending: For the nodes of `ENDING`, the piece that ends the text well, or `NO_PIECE`.
        is_whole: For the same, whether a sentence has just ended.
        is_line_start: And whether a line has.
        piece_bounds: Where each piece's tokens begin, and after the last where they end.
    """

    start: Int[Array, "tallies"]
    least: Int[Array, "tallies"]
    most: Int[Array, "tallies"]
    roles: Int[Array, "tallies"]
    steady: Int[Array, "tallies tallies"]
    labels: Int[Array, "tallies vocab"]
    first_move: Int[Array, "nodes"]
    targets: Int[Array, "moves"]
    gains: Int[Array, "moves"]
    effects: Int[Array, "moves"]
    pending: Int[Array, "nodes"]
    may_end: Bool[Array, "nodes"]
    finisher: Int[Array, "nodes"]
    nearing: Int[Array, "nodes"]
    ending: Int[Array, "nodes"]
    is_whole: Bool[Array, "nodes"]
    is_line_start: Bool[Array, "nodes"]
    piece_bounds: Int[Array, "bounds"]
    piece_tokens: Int[Array, "tokens"]

    def after_token(self, standing: Standing, token: Int[Array, ""]) -> Standing:
        """Reads a token."""
        return self._moved(standing, self.labels[:, token])

    def after_pieces(self, standing: Standing, piece: Int[Array, ""], times: Int[Array, ""]) -> Standing:
        """Reads a piece so many times. A tally that does not come to rest after the first is taken to be dead."""
        once = self._moved(standing, piece)
        twice = self._moved(once, piece)
        nodes = jnp.where((times == 1) | (twice.nodes == once.nodes), once.nodes, DEAD)
        counts = once.counts + (times - 1) * (twice.counts - once.counts)
        return Standing(jnp.where(times > 0, nodes, standing.nodes), jnp.where(times > 0, counts, standing.counts))

    def effects_of(self, standing: Standing, tokens: Array | slice) -> Int[Array, "tallies ..."]:
        """Returns the effect of some tokens on each tally."""
        labels = self.labels[:, tokens]
        firsts = self.first_move[standing.nodes].reshape(-1, *[1] * (labels.ndim - 1))
        return self.effects.at[(firsts + labels).astype(jnp.uint32)].get(mode="promise_in_bounds").astype(jnp.int32)

    def totals(self, standing: Standing) -> Int[Array, "tallies"]:
        """Returns the counts of a text that ends here."""
        return standing.counts + self.pending[standing.nodes]

    def accepts(self, standing: Standing) -> Bool[Array, ""]:
        """Tells whether a text may end here."""
        totals = self.totals(standing)
        return jnp.all(self.may_end[standing.nodes] & (self.least <= totals) & (totals <= self.most))

    def has_role(self, role: Role) -> Bool[Array, "tallies"]:
        """Marks the tallies that have a role."""
        return self.roles == role.value

    def _moved(self, standing: Standing, labels: Int[Array, "..."]) -> Standing:
        moves = self.first_move[standing.nodes] + labels
        return Standing(self.targets[moves], standing.counts + self.gains[moves].astype(jnp.int32))
