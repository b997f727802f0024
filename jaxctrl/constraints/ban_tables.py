"""From a list of banned entries, however long, to the arrays of `Bans`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxctrl.constraints.matching import ABSORBED, MARK, Patterns, characters_within, is_letter, marked
from jaxctrl.constraints.readers import UNKNOWN
from jaxctrl.constraints.vocabulary import Index, Vocabulary, beginnings_of_characters
from jaxctrl.core.decoding.bans import BANNED, ROOT, Bans
from jaxctrl.settings import Values

_MARKED_CHARACTER = re.compile(f"{MARK}[^{MARK}]{MARK}|.", re.DOTALL)


class BanTables(NamedTuple):
    """The tables of some bans. `nodes` numbers the beginnings of the patterns."""

    bans: Bans
    patterns: Patterns
    nodes: dict[str, int]

    def state_after(self, prompt: str) -> int:
        """Returns what a marked prompt has begun. A match that is whole in it is not the continuation's."""
        return next((2 * self.nodes[tail] for tail in self.patterns.suffixes(prompt) if tail in self.nodes), ROOT)

    def sure_tokens(self, known: Patterns) -> Bool[np.ndarray, "vocab"]:
        """Marks the tokens that spell no banned entry by themselves, but for `known` ones that may go on."""
        usual = np.asarray(self.bans.usual)[:, : len(self.bans.opened)]
        is_known = np.isin(usual, [2 * self.nodes[each] + 1 for each in known.needs_boundary])
        return np.all((usual < BANNED) & ((usual % 2 == 0) | is_known), axis=0)


def ban_tables(patterns: Patterns, vocabulary: Vocabulary) -> BanTables:
    """Builds the tables of some patterns for a vocabulary."""
    vocab_size = len(vocabulary.texts)
    split = characters_within(set("".join(patterns.needs_boundary)) - {MARK})
    characters = Index([marked(each) for each in ("", UNKNOWN, *split)], vocab_size)
    texts = [*vocabulary.index.texts, *characters.texts]
    paths = list(map(_path, patterns.needs_boundary))
    nodes = sorted(sorted({"", MARK, *itertools.chain.from_iterable(paths)}), key=len)
    suffixes = [[each for each in patterns.suffixes(node) if each != MARK] for node in nodes]
    states = {node: _state(index, suffixes[index], patterns) for index, node in enumerate(nodes)}
    spans, edges = _edges(paths, states, patterns, vocabulary.index, characters)
    chains = [[spans[each] for each in own if each in spans] for own in suffixes]
    depth = max(1, *map(len, chains))
    partials = {partial: number for number, partial in enumerate([b"", *sorted(beginnings_of_characters(split))])}
    opened = np.zeros(vocab_size, np.int32)
    opened[list(vocabulary.unfinished)] = [partials.get(end, 0) for end in vocabulary.unfinished.values()]
    arrays: Values = {
        "usual": _usual(texts, states, patterns),
        "at_boundary": np.array([node.endswith(MARK) for node in nodes], np.int32),
        "spans": np.array([chain + [(0, 0)] * (depth - len(chain)) for chain in chains], np.int32),
        "edges": edges,
        "lanes": np.arange(max((count for _, count in spans.values()), default=1), dtype=np.int32),
        "is_boundary": np.array([text.startswith(MARK) for text in texts]),
        "is_empty": np.array([not text for text in texts]),
        "opened": opened,
        "closers": np.array(vocabulary.closers, np.int32),
        "closed": _closed(vocabulary, partials, split),
    }
    return BanTables(Bans(**arrays), patterns, {node: index for index, node in enumerate(nodes)})


def _path(pattern: str) -> list[str]:
    """Returns a pattern's root, and then the node after each character."""
    root = MARK if is_letter(pattern[1]) else ""
    return list(itertools.accumulate(_MARKED_CHARACTER.findall(pattern, len(root)), initial=root))


def _state(index: int, suffixes: Sequence[str], patterns: Patterns) -> int:
    ending = [patterns.needs_boundary[each] for each in suffixes if each in patterns.needs_boundary]
    return 2 * index + bool(ending) if all(ending) else BANNED


def _usual(texts: Sequence[str], states: dict[str, int], patterns: Patterns) -> Int[np.ndarray, "2 inputs"]:
    def reached(text: str) -> int:
        if patterns.is_complete_in(text):
            return BANNED
        root = states[MARK] if text.endswith(MARK) else ROOT
        return next((states[each] for each in patterns.suffixes(text) if each in states), root)

    def both(text: str) -> tuple[int, int]:
        if MARK not in text:
            return ROOT, states.get(MARK + text, ROOT)
        alone = reached(text)
        return alone, reached(MARK + text) if MARK + text[:2] in patterns.beginnings or text[0] != MARK else alone

    distinct = {text: both(text) for text in dict.fromkeys(texts)}
    return np.array([distinct[text] for text in texts], np.int32).T


def _edges(
    paths: Sequence[Sequence[str]], states: dict[str, int], patterns: Patterns, tokens: Index, characters: Index
) -> tuple[dict[str, tuple[int, int]], Int[np.ndarray, "2 edges"]]:
    """Returns the inputs that go on with a node's match or complete it, and each node's span. Roots have none."""
    spelt = tokens.spelt | {text: tokens.spelt.get(text, []) + own for text, own in characters.spelt.items()}
    inputs = defaultdict[str, list[int]](list)
    targets = defaultdict[str, list[int]](list)

    def add(earlier: str, text: str, found: Callable[[str], list[int] | None], target: int) -> None:
        """`text` is what follows the earlier node. What that node's last character absorbs may come first."""
        absorbed = [lead + text for last, lead in ABSORBED.items() if earlier.endswith(last)]
        for own in filter(None, map(found, absorbed if text in ("", MARK) else [text, *absorbed])):
            inputs[earlier] += own
            targets[earlier] += [target] * len(own)

    def beginning_with(text: str) -> list[int]:
        return tokens.beginning_with(text) + characters.beginning_with(text)

    for node, up_to in {node: path[1 : depth + 1] for path in paths for depth, node in enumerate(path)}.items():
        for earlier in up_to:
            add(earlier, node[len(earlier) :], spelt.get, states[node])
    for path in paths:
        needs_boundary = patterns.needs_boundary[path[-1]]
        for earlier in path[1 : len(path) - (not needs_boundary)]:
            add(earlier, path[-1][len(earlier) :] + (MARK if needs_boundary else ""), beginning_with, BANNED)
    ends = itertools.accumulate(map(len, inputs.values()))
    spans = {node: (end - len(own), len(own)) for (node, own), end in zip(inputs.items(), ends, strict=True)}
    return spans, np.array(
        [[*itertools.chain.from_iterable(each.values()), ROOT] for each in (inputs, targets)], np.int32
    )


def _closed(
    vocabulary: Vocabulary, partials: dict[bytes, int], split: Sequence[str]
) -> Int[np.ndarray, "partials closers 2"]:
    """Returns what each token that goes on with a character stands for.

    A character that no entry has counts as a boundary, which bans the most.
    """
    nothing = len(vocabulary.texts)
    unknown = len(vocabulary.texts) + 1
    outcomes = {partial: (nothing, number) for partial, number in partials.items()}
    outcomes |= {character.encode(): (unknown + 1 + index, 0) for index, character in enumerate(split)}
    ends = [vocabulary.unfinished[token] for token in vocabulary.closers]
    rows = [[outcomes.get(partial + end, (unknown, 0)) for end in ends] for partial in partials]
    return np.array(rows, np.int32).reshape(len(partials), len(ends), 2)
