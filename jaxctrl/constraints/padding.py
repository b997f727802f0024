"""Pads tables to a few sizes, so that different rules share compiled code and a batch."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from jaxctrl.core.decoding.automaton import NO_TOKEN, Automaton
from jaxctrl.core.decoding.bans import Bans
from jaxctrl.core.numerics import round_up
from jaxctrl.settings import Values

Table = TypeVar("Table", Automaton, Bans)

_LEAST_OF_WORDS = {"nodes": 256, "classes": 16, "lifts": 8, "changes": 256}
_SMALL_SHAPE = {"nodes": 2048, "classes": 4096, "lifts": 8, "changes": 1024, "edges": 2**17}
"""Every shape that fits is padded to these sizes, which take 2 MB a row."""
_LEAST_OF_BANS = {"nodes": 256, "suffixes": 2, "edges": 4096, "lanes": 256, "partials": 128}

_AXES: dict[type, dict[str, tuple[str, ...]]] = {
    Automaton: {
        **dict.fromkeys(("first_edges", "last_edges", "pending", "needs", "lift", "fixed"), ("nodes",)),
        **dict.fromkeys(("is_final", "ends_in_banned_word", "is_lasting", "revokes"), ("nodes",)),
        **dict.fromkeys(("labels", "targets", "changes"), ("edges",)),
        **dict.fromkeys(("hits", "spent", "resets"), ("changes",)),
        "every_class": ("classes",),
        "distances": ("nodes", "", "goals"),
        "prices": ("goals",),
        "chances": ("", "nodes", "goals"),
        "entry_lifts": ("goals",),
        "node_lifts": ("lifts",),
    },
    Bans: {
        "usual": ("", "inputs"),
        "at_boundary": ("nodes",),
        "spans": ("nodes", "suffixes"),
        "edges": ("", "edges"),
        "lanes": ("lanes",),
        "is_boundary": ("inputs",),
        "is_empty": ("inputs",),
        "closed": ("partials",),
    },
}
"""The names of each array's first axes, as far as they are padded."""


def padded_automaton(automaton: Automaton, is_shape: bool) -> Automaton:
    """Pads an automaton, and adds a first axis of one."""
    if is_shape:
        return _padded(automaton, _SMALL_SHAPE)
    # Nearly every class leads on from every node, so the number of edges need not be a size of its own.
    nodes = _bucket("nodes", len(automaton.pending), _LEAST_OF_WORDS)
    classes = _bucket("classes", len(automaton.every_class), _LEAST_OF_WORDS)
    return _padded(automaton, _LEAST_OF_WORDS | {"edges": nodes * classes})


def padded_bans(bans: Bans) -> Bans:
    """Pads the tables of some bans, and adds a first axis of one."""
    return _padded(bans, _LEAST_OF_BANS)


def is_large(automaton: Automaton) -> bool:
    """Tells whether a shape's padded automaton is too large for each row to have a copy."""
    sizes = {"nodes": automaton.pending, "classes": automaton.every_class, "edges": automaton.labels}
    return any(array.shape[1] > _SMALL_SHAPE[axis] for axis, array in sizes.items())


def _padded(table: Table, least: Mapping[str, int]) -> Table:
    def padded(name: str) -> np.ndarray:
        array = getattr(table, name)
        axes = list(zip((*_AXES[type(table)].get(name, ()), "", "", ""), array.shape, strict=False))
        shape: list[int] = [_bucket(axis, size, least) for axis, size in axes]
        result = np.full((1, *shape), NO_TOKEN if name == "fixed" else 0, array.dtype)
        # The last goal is the end, and stays last.
        places: list[np.ndarray | slice] = [
            np.r_[: size - 1, -1] if axis == "goals" else slice(size) for axis, size in axes
        ]
        result[(slice(None), *places)] = array
        return result

    arrays: Values = {field.name: padded(field.name) for field in dataclasses.fields(table)}
    return type(table)(**arrays)


def _bucket(axis: str, size: int, least: Mapping[str, int]) -> int:
    if axis == "inputs":
        return round_up(size, 4096)
    if axis == "goals":
        return round_up(max(size - 1, 1), 8) + 1
    return max(least[axis], 1 << (size - 1).bit_length()) if axis else size
