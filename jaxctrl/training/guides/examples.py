"""The user's labelled texts, made ready to learn from."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

from jaxctrl.evaluation.metrics.side_effects import words_of
from jaxctrl.io.labelled import Labelled
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.accuracy import folds
from jaxctrl.targets.ordinary_text import ordinary_words

_CLUTTER = regex.compile(r"</?(?:br|p)\s*/?>|https?://\S+|(?<!\w)@\w+", regex.IGNORECASE)
_CAPITALISED = regex.compile(r"(?<=[\w,'\N{RIGHT SINGLE QUOTATION MARK}] |\w-)(?!I\b)\p{Lu}\p{Ll}*\b")
_FEWEST_WORDS_OF_A_TITLE = 3
_CAPITALS_OF_A_TITLE = 0.7

_PARTS = 4
"""The judge gets one."""

_TYPICAL_TEXTS = 1024
_FEWEST_TYPICAL_OF_A_LABEL = 64

_SHARE_OF_A_SUBJECT_WORD = 0.04
_OVER_ORDINARY = 8
_SHARE_WITH_THE_SUBJECT = 0.15


class Examples(NamedTuple):
    """Texts, with the place of each one's label among the `labels`."""

    texts: list[str]
    indices: Int[np.ndarray, "texts"]
    labels: tuple[str, ...]

    @classmethod
    def of(cls, table: Labelled, labels: tuple[str, ...]) -> Self:
        """Takes the texts of a table as they are."""
        return cls(table.texts, np.array([labels.index(label) for label in table.labels]), labels)

    @property
    def membership(self) -> Bool[np.ndarray, "texts labels"]:
        """Which label each text has."""
        return np.equal.outer(self.indices, np.arange(len(self.labels)))

    def at(self, places: Int[np.ndarray, "chosen"]) -> Self:
        """Returns some of the texts."""
        return self._replace(texts=[self.texts[place] for place in places], indices=self.indices[places])

    def of_label(self, index: int) -> list[str]:
        """Returns the texts that have one label."""
        return self.at(np.flatnonzero(self.indices == index)).texts

    def split(self, seed: int) -> tuple[Self, Self]:
        """Returns the texts for the guide, and those for its judge. Copies of a text stay together if they can."""
        first_copy: dict[str, int] = {}
        firsts = [first_copy.setdefault(text, place) for place, text in enumerate(self.texts)]
        parts = folds(self.indices, _PARTS, seed)
        together = parts[firsts]
        has_all_labels = all(self.membership[side].any(axis=0).all() for side in (together == 0, together > 0))
        is_for_judge = (together if has_all_labels else parts) == 0
        return self.at(np.flatnonzero(~is_for_judge)), self.at(np.flatnonzero(is_for_judge))

    def as_prose(self, pretrained: Pretrained) -> Self:
        """Takes out what a guide would plant in mid-sentence: links, handles, line-break tags and Title Case."""

        @functools.cache
        def rarity(word: str) -> tuple[int, int]:
            tokens = pretrained.word_tokens(word)
            return len(tokens), max(tokens, default=0)  # Byte-pair vocabularies are in order of frequency.

        def tidied(text: str) -> str:
            text = " ".join(_CLUTTER.sub(" ", text).split()) or text
            if not _is_title(text):
                return text
            return _CAPITALISED.sub(lambda word: min(word[0], word[0].lower(), key=rarity), text)

        return self._replace(texts=list(map(tidied, self.texts)))

    def typical(self, log_odds: Float[np.ndarray, "texts labels"], seed: int) -> Self:
        """Draws the texts that the model reads, from the half of each label's whose words tell it best."""
        rng = np.random.default_rng(seed)
        count = max(_TYPICAL_TEXTS // len(self.labels), _FEWEST_TYPICAL_OF_A_LABEL)
        chosen = []
        for index in range(len(self.labels)):
            members = np.flatnonzero(self.indices == index)
            best_first = members[np.argsort(-log_odds[members, index], kind="stable")]
            better_half = best_first[: max(len(members) // 2, _FEWEST_TYPICAL_OF_A_LABEL)]
            chosen.append(rng.permutation(better_half)[:count])
        return self.at(np.concatenate(chosen))

    def subject(self, ordinary: Sequence[str], nouns_among: Callable[[list[str]], list[str]]) -> list[str]:
        """Returns the nouns that every label has and ordinary text lacks, if they are a subject of the whole file."""
        words = [set(words_of(text)) for text in self.texts]
        shares = [
            _shares([own for own, is_member in zip(words, members, strict=True) if is_member])
            for members in self.membership.T
        ]
        anyway = _shares([set(words_of(text)) for text in ordinary])
        least = {word: min(of_label.get(word, 0) for of_label in shares) for word in shares[0]}
        common = [
            word
            for word in sorted(least, key=lambda word: (-least[word], word))
            if least[word] >= max(_SHARE_OF_A_SUBJECT_WORD, _OVER_ORDINARY * anyway.get(word, 0))
        ]
        everyday = set(map(str.lower, ordinary_words()))
        nouns = nouns_among([word for word in common if word not in everyday])
        coverage = np.mean([not own.isdisjoint(nouns) for own in words])
        return nouns if coverage >= _SHARE_WITH_THE_SUBJECT else []


def _is_title(text: str) -> bool:
    initials = [word[0] for word in text.split() if word[0].isalpha()]
    capitals = sum(map(str.isupper, initials))
    return len(initials) >= _FEWEST_WORDS_OF_A_TITLE and capitals >= _CAPITALS_OF_A_TITLE * len(initials)


def _shares(texts: Sequence[set[str]]) -> dict[str, float]:
    counts = Counter(word for words in texts for word in words)
    return {word: count / len(texts) for word, count in counts.items()}
