"""From a list of banned entries, however long, to the arrays of `Bans`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxctrl.constraints.characters import MARK, Patterns, beginnings_of_characters, in_every_case, is_unspaced, marked
from jaxctrl.constraints.readers import UNKNOWN
from jaxctrl.constraints.vocabulary import Index, Vocabulary
from jaxctrl.core.decoding.bans import BANNED, Bans


def ban_tables(entries: Sequence[str], vocabulary: Vocabulary) -> Bans:
    patterns, vocab_size = Patterns(entries), len(vocabulary.texts)
    split = sorted(character for character in in_every_case("".join(entries)) if not character.isascii())
    characters = Index([marked(each) for each in ("", UNKNOWN, *split)], vocab_size)
    texts = [*vocabulary.index.texts, *characters.texts]
    paths = [
        list(itertools.accumulate(map(marked, entry), initial=MARK * (not is_unspaced(entry[0])))) for entry in entries
    ]
    nodes = sorted({"", MARK, *itertools.chain.from_iterable(paths)}, key=lambda node: (len(node), node))
    suffixes = {node: [each for each in patterns.suffixes(node) if each != MARK] for node in nodes}
    states = {node: _state(index, suffixes[node], patterns) for index, node in enumerate(nodes)}

    def reached(text: str) -> int:
        if patterns.is_complete_in(text):
            return BANNED
        return next(
            (states[each] for each in patterns.suffixes(text) if each in states), states[MARK] * text.endswith(MARK)
        )

    by_text = {text: (reached(text), reached(MARK + text)) for text in dict.fromkeys(texts)}
    edges = _edges(paths, states, patterns, (vocabulary.index, characters))
    ends = dict(zip(edges, itertools.accumulate(map(len, edges.values())), strict=True))
    chains = [
        [(ends[each] - len(edges[each]), len(edges[each])) for each in suffixes[node] if each in edges]
        for node in nodes
    ]
    depth = max(1, *map(len, chains))
    partials = [b"", *sorted(beginnings_of_characters(split))]
    numbers = {partial: number for number, partial in enumerate(partials)}
    opened = np.zeros(vocab_size, np.int32)
    opened[list(vocabulary.unfinished)] = [numbers.get(end, 0) for end in vocabulary.unfinished.values()]
    arrays: dict[str, Any] = {
        "usual": np.array([by_text[text] for text in texts], np.int32).T,
        "at_boundary": np.array([node.endswith(MARK) for node in nodes], np.int32),
        "spans": np.array([chain + [(0, 0)] * (depth - len(chain)) for chain in chains], np.int32),
        "edges": np.array([(0, 0), *itertools.chain.from_iterable(edges.values())], np.int32)[bool(edges) :],
        "lanes": np.arange(max(map(len, edges.values()), default=1), dtype=np.int32),
        "is_boundary": np.array([text.startswith(MARK) for text in texts]),
        "is_empty": np.array([not text for text in texts]),
        "opened": opened,
        "closers": np.array(vocabulary.closers, np.int32),
        "closed": _closed(vocabulary, numbers, split),
    }
    return Bans(**arrays)


def _state(index: int, suffixes: Sequence[str], patterns: Patterns) -> int:
    ending = [patterns.needs_boundary[each] for each in suffixes if each in patterns.needs_boundary]
    return 2 * index + bool(ending) if all(ending) else BANNED


def _edges(
    paths: Sequence[Sequence[str]], states: dict[str, int], patterns: Patterns, indices: Sequence[Index]
) -> dict[str, list[tuple[int, int]]]:
    """For each node, the inputs that go on with its match or complete it. Those of the two roots are in `usual`."""
    edges: dict[str, list[tuple[int, int]]] = {}
    done = set()
    for path in paths:
        for depth, node in enumerate(path[2:], start=2):
            if node not in done:
                done.add(node)
                for earlier, index in itertools.product(path[1:depth], indices):
                    if inputs := index.spelt.get(node[len(earlier) :]):
                        edges.setdefault(earlier, []).extend((each, states[node]) for each in inputs)
        whole = path[-1] + MARK * patterns.needs_boundary[path[-1]]
        for earlier in path[1:-1]:
            if inputs := indices[0].beginning_with(whole[len(earlier) :]):
                edges.setdefault(earlier, []).extend((each, BANNED) for each in inputs)
    return edges


def _closed(
    vocabulary: Vocabulary, partials: dict[bytes, int], split: Sequence[str]
) -> Int[np.ndarray, "partials closers 2"]:
    """A character that no entry has counts as a boundary, which bans the most."""
    nothing, unknown = len(vocabulary.texts), len(vocabulary.texts) + 1
    outcomes = {partial: (nothing, number) for partial, number in partials.items()}
    outcomes |= {character.encode(): (unknown + 1 + index, 0) for index, character in enumerate(split)}
    ends = [vocabulary.unfinished[token] for token in vocabulary.closers]
    rows = [[outcomes.get(partial + end, (unknown, 0)) for end in ends] for partial in partials]
    return np.array(rows, np.int32).reshape(len(partials), len(ends), 2)
