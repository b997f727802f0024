"""Pads tables to a few sizes, so that different rules share compiled code and a batch."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from jaxctrl.core.decoding.automaton import NO_TOKEN, Automaton
from jaxctrl.core.decoding.bans import Bans
from jaxctrl.core.decoding.intents import Intents
from jaxctrl.core.decoding.writing.lexicon import Lexicon
from jaxctrl.core.decoding.writing.tallies import Tallies
from jaxctrl.core.decoding.writing.writer import Writer
from jaxctrl.core.numerics import round_up
from jaxctrl.runtime.sharing import one_row
from jaxctrl.settings import Values

Table = TypeVar("Table", Automaton, Bans, Intents, Tallies, Lexicon)

_LEAST_OF_WORDS = {"nodes": 256, "classes": 16, "lifts": 8, "changes": 256}
_SMALL_SHAPE = {"nodes": 2048, "classes": 4096, "lifts": 8, "changes": 1024, "edges": 2**17}
"""Every shape that fits is padded to these sizes, which take 2 MB a row."""
_LEAST_OF_BANS = {"nodes": 256, "suffixes": 2, "edges": 4096, "lanes": 256, "partials": 128}
_LEAST_OF_TALLIES = {"nodes": 8192, "moves": 2**20, "bounds": 512, "tokens": 8192}
_LEAST_OF_A_LEXICON = {"nodes": 4096, "edges": 2**14, "lanes": 512}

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
    Intents: dict.fromkeys(("takes_null", "is_whole_json", "room", "closing"), ("nodes",)),
    Tallies: {
        **dict.fromkeys(("first_move", "pending", "may_end", "finisher", "nearing"), ("nodes",)),
        **dict.fromkeys(("ending", "is_whole", "is_line_start"), ("nodes",)),
        **dict.fromkeys(("targets", "gains", "effects"), ("moves",)),
        "piece_bounds": ("bounds",),
        "piece_tokens": ("tokens",),
    },
    Lexicon: {
        **dict.fromkeys(("is_word", "finisher", "spans"), ("nodes",)),
        "edges": ("", "edges"),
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


def padded_intents(intents: Intents) -> Intents:
    """Pads a shape's intents as its automaton is, and adds a first axis of one."""
    return _padded(intents, _SMALL_SHAPE)


def padded_writer(writer: Writer) -> Writer:
    """Pads the tables of a writer's rules, and adds a first axis of one."""
    lexicon = writer.lexicon
    if lexicon is not None:
        lanes = np.arange(_bucket("lanes", len(lexicon.lanes), _LEAST_OF_A_LEXICON), dtype=np.int32)
        lexicon = _padded(lexicon.replace(lanes=lanes), _LEAST_OF_A_LEXICON)
    return Writer(_padded(writer.tallies, _LEAST_OF_TALLIES), lexicon, one_row(writer.first_plan))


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
