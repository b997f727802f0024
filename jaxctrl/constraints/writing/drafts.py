"""A draft gives each tally a piece of text that raises it. Its first plan has each piece as often as is needed."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int

from jaxctrl.constraints.writing.closing import At
from jaxctrl.constraints.writing.tables import MOST_MOVES, Reached, Table
from jaxctrl.core.decoding.automaton import DEAD, NO_TOKEN, START
from jaxctrl.core.decoding.writing.lexicon import Lexicon
from jaxctrl.core.decoding.writing.plans import FINISHING, ROUNDS, Plan
from jaxctrl.core.decoding.writing.tallies import ENDING, FORBIDDEN, NO_PIECE, Role, Tallies
from jaxctrl.core.decoding.writing.writer import Writer
from jaxctrl.errors import require
from jaxctrl.settings import Values

UNLIMITED = 2**30
_FEWEST_TALLIES = 8
_LARGEST_RISE = 63
"""An effect takes a byte. It only guides, so a token that counts for more may be understated."""


class Tally(NamedTuple):
    """One rule, under the `name` that a refusal gives it. That of `ENDING` has the opening as its `piece`."""

    name: str
    table: Table
    least: int = 0
    most: int = UNLIMITED
    piece: Sequence[int] = ()
    role: Role = Role.OTHER


class Draft:
    """Some tallies, of which the first is `ENDING`.

    Args:
        tallies: In the order in which a plan writes their pieces.
        endings: The tokens that end a text, from each node of the first.
        liking: Chooses among the tokens that could finish a character or a marker.
    """

    def __init__(
        self, tallies: list[Tally], endings: Sequence[tuple[int, ...]], liking: Float[np.ndarray, "vocab"]
    ) -> None:
        self._tallies = tallies
        self._endings = endings
        self._liking = liking
        first = tallies[ENDING]
        # A prompt's last space is written again, by the opening or else by a word.
        needs_a_word = not (first.piece or first.table.may_end[START])
        self._first_tokens = [int(first.table.finishers(liking)[START])] if needs_a_word else []
        self._times = self._fewest_times()
        self._ending = self._ending_after(self._times)
        self._reached = [self._after_plan(tally.table, self._times) for tally in tallies]

    @property
    def size(self) -> int:
        """The tokens of the first plan."""
        of_pieces = sum(times * len(tally.piece) for times, tally in zip(self._times, self._tallies, strict=True))
        return len(self._first_tokens) + int(of_pieces) + len(self._ending)

    def fault(self) -> str | None:
        """Says which rule the first plan breaks, if any, and because of which others."""
        for place, (tally, reached) in enumerate(zip(self._tallies, self._reached, strict=True)):
            total = tally.table.total(reached)
            if not (tally.table.may_end[reached.node] and tally.least <= total <= tally.most):
                causes = [
                    other.name
                    for other, times, gains in zip(self._tallies, self._times, self._steady, strict=True)
                    if other is not tally and other.name and (times or other is self._tallies[ENDING])
                    if gains[place] or other is self._tallies[ENDING] or total <= tally.most
                ]
                beside = f" beside {' and '.join(causes)}" if causes else ""
                return f"No text can be planned for {tally.name}{beside}. Loosen or leave out one of these."
        return None

    def writer(self, lexicon: Lexicon | None) -> Writer:
        """Lays the tables end to end. Spare tallies, which count nothing, fill up to one of a few numbers."""
        count = max(_FEWEST_TALLIES, 1 << (len(self._tallies) - 1).bit_length())
        distinct = dict.fromkeys(filter(None, self._endings))
        numbers = {ending: count + place for place, ending in enumerate(distinct)} | {(): NO_PIECE}
        pieces = [tally.piece for tally in self._tallies] + [()] * (count - len(self._tallies)) + list(distinct)

        def filled(values: Sequence[int], spare: int = 0) -> Int[np.ndarray, "tallies"]:
            return np.array([*values, *[spare] * (count - len(values))], np.int32)

        arrays = self._laid_out(pieces, count)
        states = [cast(At, state or At()) for state in self._tallies[ENDING].table.states]
        arrays |= {
            "least": filled([tally.least for tally in self._tallies]),
            "most": filled([tally.most for tally in self._tallies], UNLIMITED),
            "roles": filled([tally.role for tally in self._tallies]),
            "steady": np.pad(self._steady, (0, count - len(self._tallies))),
            "ending": np.array([numbers[ending] for ending in self._endings], np.int32),
            "is_whole": np.array([state.is_whole for state in states]),
            "is_line_start": np.array([state.is_line_start for state in states]),
            "piece_bounds": np.cumsum([0, *map(len, pieces)], dtype=np.int32),
            "piece_tokens": np.array([token for piece in pieces for token in piece], np.int32),
        }
        totals = [tally.table.total(reached) for tally, reached in zip(self._tallies, self._reached, strict=True)]
        finishers = [*self._first_tokens, *[NO_TOKEN] * FINISHING][:FINISHING]
        times = [*filled(self._times.tolist()), bool(self._ending)]
        plan = (finishers, times, numbers[self._ending], 0, arrays["most"] - filled(totals))
        return Writer(Tallies(**arrays), lexicon, Plan._make(np.asarray(part, np.int32) for part in plan))

    def _laid_out(self, pieces: Sequence[Sequence[int]], count: int) -> Values:
        """Joins the tables. All share the dead node, and the spare tallies share the last."""
        tables = [tally.table for tally in self._tallies]
        firsts = np.cumsum([0, *(len(table.targets) for table in tables)], dtype=np.int32)
        moves = sum(len(table.targets) * (len(pieces) + table.targets.shape[1]) for table in tables)
        require(moves <= MOST_MOVES, "The rules are too large together. Count fewer patterns, or simpler ones.")
        widest = len(pieces) + max(table.targets.shape[1] for table in tables)
        blocks = [np.stack([np.full((1, widest), value, np.int32) for value in (DEAD, 0, FORBIDDEN)])]
        for place, table in enumerate(tables):
            of_pieces, gains = table.of_pieces(pieces)
            targets = np.hstack([of_pieces, table.targets])
            is_nearer = _is_further_in_closing(table) if place == ENDING else table.is_nearer
            effects = np.hstack([np.zeros_like(gains), 2 * table.rises.clip(0, _LARGEST_RISE) + is_nearer])
            is_dead = targets == DEAD
            moved = np.where(is_dead, DEAD, targets + firsts[place])
            blocks.append(np.stack([moved, np.hstack([gains, table.gains]), np.where(is_dead, FORBIDDEN, effects)]))
        blocks.append(np.stack([np.full((1, len(pieces)), value, np.int32) for value in (firsts[-1], 0, 0)]))

        widths = np.concatenate([np.full(block.shape[1], block.shape[2]) for block in blocks])
        first_move = (widths.cumsum() - widths)[1:]
        first_move[DEAD] = 0
        targets, gains, effects = np.hstack([block.reshape(3, -1) for block in blocks])
        finishers = [table.finishers(self._liking) for table in tables]
        labels = np.zeros((count, len(tables[ENDING].classes)), np.int32)
        labels[: len(tables)] = [table.classes + len(pieces) for table in tables]
        return {
            "start": np.array([*firsts[:-1] + START, *[firsts[-1]] * (count - len(tables))], np.int32),
            "labels": labels,
            "first_move": first_move.astype(np.int32),
            "targets": targets.astype(np.int32),
            "gains": gains.astype(np.int16),
            "effects": effects.astype(np.int8),
            "pending": np.concatenate([*(table.pending for table in tables), [0]], dtype=np.int32),
            "may_end": np.concatenate([*(table.may_end for table in tables), [True]]),
            "nearing": np.concatenate([*map(self._nearing, self._tallies), [NO_TOKEN]], dtype=np.int32),
            "finisher": np.concatenate([*finishers, [NO_TOKEN]], dtype=np.int32),
        }

    def _nearing(self, tally: Tally) -> Int[np.ndarray, "nodes"]:
        """Returns the tokens that complete a match or a block, where that is nearer than after an ordinary word."""
        table = tally.table
        if tally is self._tallies[ENDING] or not tally.least or tally.role in (Role.WORDS, Role.SENTENCES):
            return np.full(len(table.targets), NO_TOKEN)
        ways = table.ways_to_a_rise(self._liking)
        after_a_word = table.after([int(self._liking.argmax())], Reached(table.first_node)).node
        is_begun = (ways.distances < ways.distances[after_a_word]) & (ways.distances <= FINISHING)
        return np.where(is_begun, ways.tokens, NO_TOKEN)

    @functools.cached_property
    def _steady(self) -> Int[np.ndarray, "tallies tallies"]:
        steady = np.zeros((len(self._tallies),) * 2, np.int32)
        for place, tally in enumerate(self._tallies):
            if place != ENDING:
                steady[place] = [steady_gain(other.table, tally.piece) for other in self._tallies]
        return steady

    def _fewest_times(self) -> Int[np.ndarray, "tallies"]:
        times = np.zeros(len(self._tallies), int)
        times[ENDING] = bool(self._tallies[ENDING].piece)
        for _ in range(ROUNDS):
            for place, tally in enumerate(self._tallies):
                if gain := self._steady[place, place]:
                    total = tally.table.total(self._after_plan(tally.table, times))
                    times[place] = max(times[place] - (total - tally.least) // gain, 0)
        return times

    def _after_plan(self, table: Table, times: Int[np.ndarray, "tallies"]) -> Reached:
        return table.after(self._ending_after(times), self._after_pieces(table, times))

    def _ending_after(self, times: Int[np.ndarray, "tallies"]) -> tuple[int, ...]:
        return self._endings[self._after_pieces(self._tallies[ENDING].table, times).node]

    def _after_pieces(self, table: Table, times: Int[np.ndarray, "tallies"]) -> Reached:
        reached = table.after(self._first_tokens, Reached())
        for own, tally in zip(times.tolist(), self._tallies, strict=True):
            reached = _after_repeats(table, tally.piece, own, reached)
        return reached


def steady_gain(table: Table, piece: Sequence[int]) -> int:
    """Returns what a piece adds to a total when it comes after itself."""
    once = table.after(piece, Reached(table.first_node))
    return table.total(table.after(piece, once)) - table.total(once)


def _after_repeats(table: Table, piece: Sequence[int], times: int, reached: Reached) -> Reached:
    while times:
        following = table.after(piece, reached)
        if following.node == reached.node:
            return Reached(reached.node, reached.counted + times * (following.counted - reached.counted))
        reached = following
        times -= 1
    return reached


def _is_further_in_closing(table: Table) -> np.ndarray:
    progress = np.array([cast(At, state or At()).progress for state in table.states])
    return progress[table.targets] > progress[:, None]
