"""What a transition does beside leading to a node: it may complete entries, and count characters or items."""

from typing import NamedTuple, Self

from jaxctrl.core.decoding.automaton import COUNTERS, KEPT

Counts = tuple[int, ...]
"""A number for each counter."""

NO_COUNTS: Counts = (0,) * COUNTERS


class Change(NamedTuple):
    """One character's, or one token's. Counters count down, and none may go below 0.

    Attributes:
        hits: The bits of the entries that are now complete.
        spent: What it takes from each counter, before any reset.
        resets: What each then holds, or `KEPT`.
    """

    hits: int = 0
    spent: Counts = NO_COUNTS
    resets: Counts = (KEPT,) * COUNTERS

    @classmethod
    def counting(cls, counter: int, amount: int = 1) -> Self:
        """Takes one from a counter, or more."""
        return cls(spent=tuple(amount * (each == counter) for each in range(COUNTERS)))

    @classmethod
    def setting(cls, counter: int, value: int) -> Self:
        """Sets a counter."""
        return cls(resets=tuple(value if each == counter else KEPT for each in range(COUNTERS)))

    def then(self, later: "Change") -> "Change | None":
        """Returns both changes as one, or None if a counter would run out between them."""
        spent = list(self.spent)
        resets = list(self.resets)
        for counter in range(COUNTERS):
            if resets[counter] == KEPT:
                spent[counter] += later.spent[counter]
            elif resets[counter] >= later.spent[counter]:
                resets[counter] -= later.spent[counter]
            else:
                return None
            if later.resets[counter] != KEPT:
                resets[counter] = later.resets[counter]
        return Change(self.hits | later.hits, tuple(spent), tuple(resets))

    def needs_before(self, needs: Counts) -> Counts | None:
        """Returns what the counters must hold for them to hold `needs` after it, or None if they cannot."""
        before = []
        for spent, reset, need in zip(self.spent, self.resets, needs, strict=True):
            if reset != KEPT and reset < need:
                return None
            before.append(spent + need if reset == KEPT else spent)
        return tuple(before)
