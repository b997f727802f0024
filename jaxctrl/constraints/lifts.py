"""The fields of an `Automaton` by which a bigram looks ahead. An entry is given by its choices' first tokens."""

from collections.abc import Sequence

import numpy as np

from jaxctrl.constraints.bigram import FARTHEST, bigram_of
from jaxctrl.constraints.readers import Facts
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.automaton import REACH
from jaxctrl.io.templates import Gap
from jaxctrl.models.pretrained import Pretrained

_TOKENS_BETWEEN_ORDERED_ENTRIES = 6


Lifts = dict[str, np.ndarray]


def of_entries(pretrained: Pretrained, entries: Sequence[list[int]]) -> Lifts:
    """Returns the lifts towards entries that may come in any order."""
    rows = [bigram_of(pretrained).of_soon(tokens) - 1 for tokens in entries]
    return {"entry_lifts": np.array([*rows, _neutral(pretrained)], np.float32)}


def of_ordered_entries(pretrained: Pretrained, facts: Sequence[Facts], entries: Sequence[list[int]]) -> Lifts:
    """Returns the lifts towards the entry that is due at each node."""
    share = REACH / _TOKENS_BETWEEN_ORDERED_ENTRIES
    rows = [np.log1p(share * (bigram_of(pretrained).of_soon(tokens) - 1)) for tokens in entries]
    return _by_node(pretrained, rows, [each.part for each in facts])


def of_template(
    pretrained: Pretrained, facts: Sequence[Facts], gaps: Sequence[Gap], fixed: Sequence[list[int]]
) -> Lifts:
    """Returns lifts for each token that follows a gap, and each range of words that is left after the next."""
    rows: dict[tuple[int, ...], int] = {}

    def row_of(gap: int, words: int) -> int:
        if words < 0 or not fixed[gap] or words == gaps[gap].most:
            return -1
        left = (min(max(count - words - 1, 0), FARTHEST) for count in (gaps[gap].fewest, gaps[gap].most))
        return rows.setdefault((fixed[gap][0], *left), len(rows))

    chosen = [row_of(each.part, each.words) for each in facts]
    return _by_node(pretrained, [np.log(bigram_of(pretrained).of_joining(*key)) for key in rows], chosen)


def _by_node(pretrained: Pretrained, rows: list[np.ndarray], chosen: list[int]) -> Lifts:
    """Gives each node the row that it has chosen. One that waits for nothing has chosen -1."""
    return {"node_lifts": np.array([_neutral(pretrained), *rows], np.float32), "lift": np.array(chosen, np.int32) + 1}


def _neutral(pretrained: Pretrained) -> np.ndarray:
    return np.zeros(len(vocabulary_of(pretrained).common))
