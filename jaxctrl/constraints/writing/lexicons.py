"""From a list of words to a `Lexicon`. The trie is over bytes, so tokens may split a word anywhere."""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from jaxctrl.constraints.matching import is_letter
from jaxctrl.constraints.vocabulary import Vocabulary, is_stray
from jaxctrl.constraints.writing.cases import in_case
from jaxctrl.core.decoding.automaton import DEAD, NO_TOKEN
from jaxctrl.core.decoding.writing.lexicon import BETWEEN_WORDS, Lexicon

PUNCTUATION = ' \n.,;:!?"()-'
"""With any that the other rules name, these are all that may stand between words."""

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_AFTER_THE_PROMPTS_WORD = 2


def words_in(text: str) -> list[str]:
    """Returns a text's runs of letters, digits and apostrophes, in lower case."""
    return in_case("".join(each if _is_in_word(each) else " " for each in text), "lower").split()


def lexicon_of(words: Collection[str], between: str, vocabulary: Vocabulary, is_after_a_word: bool) -> Lexicon:
    """Builds the tables of some words, and of the characters that may stand `between` them."""
    whole = {word.encode() for word in words}
    beginnings = sorted({word[:end] for word in whole for end in range(1, len(word) + 1)}, key=len)
    nodes = {b"": BETWEEN_WORDS} | {text: node for node, text in enumerate(beginnings, _AFTER_THE_PROMPTS_WORD + 1)}
    gap = re.compile(b"(?:%s)+" % b"|".join(re.escape(each.encode()) for each in between if not _is_in_word(each)))

    def reached(runs: list[bytes]) -> int:
        """Returns the node after a boundary and some runs of letters, of which the last may be unfinished."""
        return nodes.get(runs[-1], DEAD) if all(run in whole for run in runs[:-1] if run) else DEAD

    spellings = [in_case(text, "lower").encode(errors="surrogateescape") for text in vocabulary.texts]
    split = [gap.split(spelling) for spelling in spellings]
    by_head = defaultdict[bytes, list[int]](list)
    for token, runs in enumerate(split):
        by_head[runs[0]].append(token)

    edges = defaultdict[int, list[tuple[int, int]]](list)
    finisher = np.full(len(nodes) + _AFTER_THE_PROMPTS_WORD, NO_TOKEN, np.int32)
    distances = dict.fromkeys(whole, 0)
    for text in reversed(beginnings):
        for cut in range(1, len(text)):
            before = text[:cut]
            for token in by_head.get(text[cut:], ()):
                if target := reached([text, *split[token][1:]]):
                    edges[nodes[before]].append((token, target))
                if len(split[token]) == 1 and distances.get(text, np.inf) + 1 < distances.get(before, np.inf):
                    distances[before] = distances[text] + 1
                    finisher[nodes[before]] = token

    counts = np.array([len(edges[node]) for node in range(len(finisher))], np.int32)
    is_word = np.zeros(len(finisher), bool)
    is_word[[BETWEEN_WORDS, _AFTER_THE_PROMPTS_WORD, *(nodes[word] for word in whole)]] = True
    pairs = [pair for node in range(len(finisher)) for pair in edges[node]]
    arrays = {
        "start": np.int32(_AFTER_THE_PROMPTS_WORD if is_after_a_word else BETWEEN_WORDS),
        "from_boundary": np.array([reached(runs) if any(runs) or runs[1:] else DEAD for runs in split], np.int32),
        "ends_a_word": np.array([not runs[0] for runs in split]),
        "is_word": is_word,
        "finisher": finisher,
        "spans": np.column_stack([counts.cumsum() - counts, counts]).astype(np.int32),
        "edges": np.array(pairs, np.int32).reshape(-1, 2).T,
        "lanes": np.arange(counts.max(), dtype=np.int32),
    }
    return Lexicon(**arrays)  # type: ignore[arg-type]


def _is_in_word(character: str) -> bool:
    return character in _APOSTROPHES or is_stray(character) or is_letter(character) or character.isalpha()
