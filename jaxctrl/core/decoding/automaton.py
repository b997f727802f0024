"""An automaton over tokens that knows, at each node, how far a text is from being acceptable."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt32

DEAD = 0
START = 1
NEVER = 2**20
"""The distance to what cannot be reached. Many of them still add up within 32 bits."""

NO_TOKEN = -1
ANY_BOUNDARY = -2

COUNTERS = 4
"""One for a string's characters, and the others for the items of containers inside each other."""
KEPT = -1

LOG_DODGE = math.log(0.01)
"""The chance that a model which has spelt a banned word meant a longer one."""

REACH = 2
"""An entry's lift covers this many tokens."""


class Place(NamedTuple):
    """A node, a bit for each required entry that the text has, and what each counter has left."""

    node: Int[Array, "*places"]
    met: UInt32[Array, "*places"]
    left: Int[Array, "*places counters"]


class Automaton(struct.PyTreeNode):
    """A sparse automaton, whose methods take one row. An action is a token, or writing a node's `fixed` text.

    The goals are the required entries, and last an acceptable end.

    Attributes:
        classes: Actions that have the same effect at every node share a class.
        every_class: Counts up to their number.
        first_edges: Where a node's edges begin. They are in order of class, and a class without one leads to `DEAD`.
        last_edges: Where they end.
        labels: An edge's class.
        targets: The node that it leads to.
        changes: Its place in the next three.
        hits: The entries that it completes. An entry is complete once a boundary follows it.
        spent: What it takes from each counter.
        resets: What it then sets each to, or `KEPT`.
        needs: What a node's plan takes from each counter.
        pending: The entries that the end of the text would complete.
        wanted: All the entries.
        distances: The fewest tokens to each goal: by any way, and by one that completes what is pending.
        prices: The most tokens that a goal takes straight after an entry.
        chances: The log of the chance that a unigram model reaches a goal, with so many tokens to spare.
        common: The tokens that have lifts.
        entry_lifts: How much likelier than usual each entry is soon after each of those, less 1.
        node_lifts: The log of the same for whatever a node waits for, in the row that is its `lift`.
        is_final: Nothing may follow.
        ends_in_banned_word: A boundary would complete a banned entry.
        is_lasting: An acceptable text can be cut back to here, unless the next token `revokes` that.
        revokes: What seemed to end a sentence did not.
        fixed: The template's token that may come next, `NO_TOKEN`, or at its end `ANY_BOUNDARY`.
        escape: The class of most tokens that lengthen a word.
        cuts_back: Once the text was acceptable, it may go on freely, and is cut back if need be.
    """

    classes: Int[Array, "actions"]
    every_class: Int[Array, "classes"]
    first_edges: Int[Array, "nodes"]
    last_edges: Int[Array, "nodes"]
    labels: Int[Array, "edges"]
    targets: Int[Array, "edges"]
    changes: Int[Array, "edges"]
    hits: UInt32[Array, "changes"]
    spent: Int[Array, "changes counters"]
    resets: Int[Array, "changes counters"]
    needs: Int[Array, "nodes counters"]
    pending: UInt32[Array, "nodes"]
    wanted: UInt32[Array, ""]
    distances: Int[Array, "nodes 2 goals"]
    prices: Int[Array, "goals"]
    chances: Float[Array, "spare nodes goals"]
    common: Int[Array, "common"]
    entry_lifts: Float[Array, "goals common"]
    node_lifts: Float[Array, "lifts common"]
    lift: Int[Array, "nodes"]
    is_final: Bool[Array, "nodes"]
    ends_in_banned_word: Bool[Array, "nodes"]
    is_lasting: Bool[Array, "nodes"]
    revokes: Bool[Array, "nodes"]
    fixed: Int[Array, "nodes"]
    escape: Int[Array, ""]
    cuts_back: Bool[Array, ""]

    def after(self, place: Place, classes: Int[Array, "..."]) -> Place:
        """Returns where each class leads. That is `DEAD` if a counter runs out, or has too little left for the plan."""
        edge, has_edge = self._edge(*jnp.broadcast_arrays(place.node, classes))
        node = self.targets[edge]
        change = self.changes[edge]
        remaining = jnp.broadcast_to(place.left, (*edge.shape, COUNTERS)) - self.spent[change]
        left = jnp.where(self.resets[change] == KEPT, remaining, self.resets[change])
        is_alive = has_edge & ((remaining >= 0) & (left >= self.needs[node])).all(axis=-1)
        return Place(jnp.where(is_alive, node, DEAD), place.met | self.hits[change], left)

    def _edge(self, node: Int[Array, "..."], label: Int[Array, "..."]) -> tuple[Int[Array, "..."], Bool[Array, "..."]]:
        """Finds a node's edge of a class by bisection, and tells whether it has one."""
        first = self.first_edges[node]
        last = self.last_edges[node]

        def halved(_: int, span: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = span
            middle = (low + high) // 2
            is_later = (self.labels[middle] < label) & (low < high)
            return jnp.where(is_later, middle + 1, low), jnp.where(is_later, high, middle)

        edge, _ = jax.lax.fori_loop(0, (len(self.every_class) - 1).bit_length(), halved, (first, last.clip(min=first)))
        return edge, (first <= last) & (self.labels[edge] == label)

    def cost(self, place: Place) -> Int[Array, "..."]:
        """Returns the length of a plan that makes the text acceptable. Some token always shortens it.

        The plan goes to the nearest entry, and pays the price of each other goal.
        """

        def plan(owed: Array, distances: Array) -> Array:
            prices = jnp.broadcast_to(self.prices[:-1], owed.shape)
            nearest = jnp.min(distances[..., :-1] - prices, axis=-1, where=owed, initial=NEVER)
            total = nearest + jnp.sum(prices, axis=-1, where=owed, dtype=prices.dtype) + self.prices[-1]
            return jnp.where(owed.any(axis=-1), total, distances[..., -1])

        distances = self.distances[place.node]
        return jnp.minimum(
            plan(self._owed(place.met), distances[..., 0, :]),
            plan(self._owed(place.met | self.pending[place.node]), distances[..., 1, :]),
        )

    def look_ahead(self, place: Place, spare: Int[Array, "..."]) -> Float[Array, "..."]:
        """Guesses the log of the chance of an acceptable end, as if the goals were independent."""
        spare = spare.clip(0, len(self.chances) - 1)
        of_entries = jnp.sum(self.chances[spare, place.node, :-1], axis=-1, where=self._owed(place.met))
        # A sentence's end is worth nothing while entries are still to come.
        is_early = self._owed(place.met | self.pending[place.node]).any(axis=-1)
        of_end = self.chances[spare, jnp.where(is_early, START, place.node), -1]
        return of_entries + of_end + self.log_dodge(place)

    def log_lifts(self, place: Place, left: Int[Array, ""]) -> Float[Array, "common"]:
        """Returns what a bigram adds to that after each common token: "a" leads up to a noun, "to" to a verb."""
        share_in_reach = REACH / left.clip(REACH, len(self.chances)).astype(jnp.float32)
        owed = self._owed(place.met | self.pending[place.node])[:, None]
        of_entries = jnp.sum(jnp.log1p(share_in_reach * self.entry_lifts[:-1]), axis=0, where=owed)
        return jnp.where(left > 0, of_entries + self.node_lifts[self.lift[place.node]], 0.0)

    def log_dodge(self, place: Place) -> Float[Array, "..."]:
        """Returns the log of the chance that a banned word at the end of the text is part of a longer one."""
        return jnp.where(self.ends_in_banned_word[place.node], LOG_DODGE, 0.0)

    def _owed(self, met: UInt32[Array, "..."]) -> Bool[Array, "... entries"]:
        bits = jnp.arange(len(self.prices) - 1, dtype=jnp.uint32).reshape((1,) * met.ndim + (-1,))
        return ((self.wanted & ~met)[..., None] >> bits) & 1 == 1
