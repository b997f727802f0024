"""Writing one token into each blank, through windows of the length that a MaskGAN was trained on."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.errors import require
from jaxctrl.io.sources import Sources, listed
from jaxctrl.maskgan.core.steered import Steering
from jaxctrl.maskgan.data.templates import Masked, Order, fill_in_windows
from jaxctrl.maskgan.data.vocabulary import UNKNOWN_ID, Vocabulary
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.maskgan.training.networks import Design
from jaxctrl.settings import check
from jaxctrl.targets.words.target import Topic

logger = logging.getLogger(__name__)


class Drawing(NamedTuple):
    """Draws fills with one set of settings. `labels` has each sample's."""

    design: Design
    model: Model
    labels: Int[np.ndarray, "samples"]
    seed: int
    temperature: float
    banned: tuple[int, ...]
    steering: Steering | None = None

    def fills(self, orders: Sequence[Order]) -> Iterator[list[str]]:
        """Yields each sample's fills, in order."""
        vocabulary = self.design.vocabulary
        masked = [Masked.of(order.template.pieces, order.counts, vocabulary) for order in orders]
        if unknown := dict.fromkeys(word for each in masked for word in each.unknown):
            logger.warning("The model reads these as <unk>, but they come back as typed: %s", " ".join(unknown))
        for order, own in zip(orders, masked, strict=True):
            for row in self.completed(own, order.samples, order.template_index):
                yield list(map(vocabulary.decode, np.split(row[own.blank], np.cumsum(order.counts)[:-1])))

    def completed(self, masked: Masked, samples: Sequence[int], index: int = 0) -> Int[np.ndarray, "samples length"]:
        """Returns the tokens of some samples of one text, with its blanks filled."""

        def fill_window(tokens: np.ndarray, blank: np.ndarray, start: int) -> np.ndarray:
            window = window_of(tokens, blank, self.labels[list(samples)])
            ids = np.array([(index, sample, start) for sample in samples])
            return self.model.fill(window, ids, self.seed, self.temperature, self.banned, self.steering)

        tokens = masked.tokens.astype(np.int32)
        return fill_in_windows(fill_window, tokens, masked.blank, len(samples), self.design.settings.window)


def steering_of(vocabulary: Vocabulary, topics: Sources, words: Sources, strength: float) -> Steering | None:
    """Makes one bag of several topics, in which a word counts by its topic's weight."""
    check("strength", strength, float, ge=0)
    counts = np.zeros(len(vocabulary.tokens), np.float32)
    for topic in (*map(Topic.parse, listed(topics)), *map(Topic.typed, listed(words))):
        ids = dict(zip(topic.words, vocabulary.encode(topic.words), strict=True))
        unknown = [word for word, index in ids.items() if index == UNKNOWN_ID]
        require(len(unknown) < len(ids), f"The model knows no word of {topic.source}. Add words from its corpus.")
        if unknown:
            logger.warning(
                "The model lacks these words of %s, which are left out: %s", topic.source, ", ".join(unknown)
            )
        counts[list(set(ids.values()) - {UNKNOWN_ID})] += topic.weight
    return Steering(BagOfWords(jnp.asarray(counts)), Steering.step_size * strength) if counts.any() else None
