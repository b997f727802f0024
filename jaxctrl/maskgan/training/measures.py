"""Measures of a MaskGAN. Their masks are fixed, so that all models are scored on the same words."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxctrl.evaluation.metrics import diversity
from jaxctrl.evaluation.metrics.reverse import reverse_perplexity
from jaxctrl.maskgan.core.masks import Window, blanks_within, up_to_end
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID
from jaxctrl.maskgan.training.model import Judge, Model, window_of
from jaxctrl.maskgan.training.networks import Design
from jaxctrl.settings import Values

logger = logging.getLogger(__name__)

_LONG_ROW = 400
_ORDERS = (2, 3, 4)


class Meter(NamedTuple):
    """Measures against the real text of a `split`. docs/maskgan.md defines each measure."""

    design: Design
    split: Split

    def blanked(self, mask: str, most: int | None = None) -> Window:
        """Returns real windows, or at `most` so many, with the same blanks every time."""
        settings = self.design.settings
        tokens, labels = self._real.windows(settings.window, most)
        blank = np.array(blanks_within(mask, jax.random.key(0), tokens, settings.blank_share, self.design.end))
        blank[0, 0 if self.design.end else -1] |= not blank.any()
        return window_of(tokens, blank, labels)

    def words(self, tokens: np.ndarray) -> list[list[int]]:
        """Returns each row as it is printed."""
        return [row[: [*row, self.design.end].index(self.design.end)] for row in tokens.tolist()]

    def text_perplexity(self, language_model: Model, most_tokens: int | None = None) -> float:
        """Scores every word. A stream is read in rows long enough that the few cold starts hardly count."""
        split = self._real
        length = min(_LONG_ROW, split.tokens.shape[1]) if len(split.tokens) == 1 else split.tokens.shape[1]
        padding = ((0, 0), (0, -split.tokens.shape[1] % length))
        most = most_tokens and max(most_tokens // length, 1)
        tokens, labels = split._replace(tokens=np.pad(split.tokens, padding, constant_values=-1)).windows(length, most)
        return language_model.perplexity(window_of(tokens.clip(min=0), tokens >= 0, labels), self.design.end)

    def carried_perplexity(self, model: Model, every_word: bool, most: int | None = None) -> float:
        """Scores a stream with the state carried: on every word, or on those that are blanked at random."""
        window = self.blanked("random")
        return model.carried_perplexity(window._replace(blank=window.blank | every_word), most)

    def likelihoods(self, model: Model, language_model: Model) -> Values:
        """Returns the perplexities of the real text."""
        window = self.blanked("random")
        measured = {
            "lm_perplexity": self.text_perplexity(language_model),
            "infill_perplexity": model.perplexity(window),
            "lm_infill_perplexity": language_model.perplexity(window),
            "blanked_words": int(window.blank.sum()),
        }
        if self.design.carries("lm"):
            measured["lm_perplexity"] = self.carried_perplexity(language_model, every_word=True)
        if self.design.carries("maskmle"):
            measured["carried_infill_perplexity"] = self.carried_perplexity(model, every_word=False)
        return measured

    def samples(
        self, model: Model, count: int, seed: int, temperature: float = 1.0, banned: Sequence[int] | None = None
    ) -> Window:
        """Draws the very texts of `sample`, unless the markers are the paper's. The labels take turns."""
        rows = np.arange(count)
        banned = self.design.banned if banned is None else banned
        window = window_of(np.zeros((count, self.design.settings.window)), True, rows % model.generator.sizes.labels)
        ids = rows[:, None] * ([0, 1, 0] if self.design.settings.markers == "printed" else [1])
        return window_of(model.fill(window, ids, seed, temperature, banned), True, window.label)

    def quality(self, drawn: Window, language_model: Model) -> Values:
        """Returns the fluency and the diversity of some samples."""
        texts = self.words(np.asarray(drawn.tokens))
        vocab_size = len(self.design.vocabulary.tokens)
        real = self.words(self._real.windows(self.design.settings.window)[0])
        return {
            "sample_perplexity": language_model.perplexity(drawn, self.design.end),
            **{f"unique_{n}grams": diversity.unique_share(texts, n) for n in _ORDERS},
            "self_bleu": diversity.self_bleu(texts),
            "reverse_perplexity": reverse_perplexity(texts, real, vocab_size, self.design.banned),
            "sample_length": float(np.mean(list(map(len, texts)))),
        }

    def unknown_share(self, model: Model, count: int, seed: int, temperature: float) -> float:
        """Returns the share of <unk> among the words that a model writes where it may."""
        drawn = self.samples(model._replace(particles=None), count, seed, temperature, banned=())
        words = [word for text in self.words(np.asarray(drawn.tokens)) for word in text]
        return words.count(UNKNOWN_ID) / max(len(words), 1)

    def filled(self, model: Model, spans: Window, seed: int, temperature: float = 1.0) -> Window:
        """Fills the blanks as `fill` prints them."""
        banned = self.design.banned and (*self.design.banned, END_ID)
        tokens = model.fill(spans, np.arange(len(spans.tokens))[:, None], seed, temperature, banned)
        return window_of(tokens, spans.blank, spans.label)

    def fill_quality(self, model: Model, language_model: Model, count: int, seed: int, temperature: float) -> Values:
        """Returns the fluency of fills, and their overlap with the real text."""
        filled = self.filled(model, self.blanked("contiguous", count), seed, temperature)
        fills = [row[blank].tolist() for row, blank in zip(filled.tokens, filled.blank, strict=True)]
        overlaps = {f"overlap_{n}grams": diversity.overlap(fills, self.words(self._real.tokens), n) for n in _ORDERS}
        return {"fill_perplexity": language_model.perplexity(filled), **overlaps}

    def accuracy(self, judge: Judge, model: Model, count: int, seed: int, is_whole: bool) -> dict[str, float]:
        """Scores a judge on as many real as written texts: by each one's last blank, and by every blank.

        A real <unk> is never blanked, since it would give its text away.
        """
        real = self.blanked("contiguous", count)
        real = window_of(real.tokens, (real.blank | is_whole) & ~np.isin(real.tokens, self.design.banned), real.label)
        plain = model._replace(label_bias=None, particles=None)
        tokens = plain.fill(real, np.arange(len(real.tokens))[:, None], seed, banned=self.design.banned)
        tokens = np.where(real.blank & ~np.asarray(up_to_end(tokens, self.design.end)), END_ID, tokens)
        shares = []
        for window, sign in ((real, 1), (window_of(tokens, real.blank, real.label), -1)):
            is_right = (1 + sign * np.sign(judge.logits(model, window))) / 2
            shares.append(
                _by_text_and_by_word(is_right, np.asarray(window.blank & up_to_end(window.tokens, self.design.end)))
            )
        by_text, by_word = np.mean(shares, axis=0).tolist()
        return {"discriminator_accuracy": by_text, "discriminator_word_accuracy": by_word}

    def is_chance(self, accuracy: float, count: int) -> bool:
        """Tells whether an accuracy is within two standard errors of a half, or below it."""
        return accuracy < 0.5 + self._judged_texts(count) ** -0.5

    def warn_of_chance(self, accuracy: float, count: int) -> None:
        """Warns if a discriminator knows nothing."""
        if self.is_chance(accuracy, count):
            logger.warning(
                "The discriminator is right on %.0f%% of %d held-out texts, which is chance, so its rewards teach "
                "nothing. Give its warm-up more steps.",
                100 * accuracy,
                self._judged_texts(count),
            )

    def _judged_texts(self, count: int) -> int:
        return 2 * len(self._real.windows(self.design.settings.window, count)[0])

    @property
    def _real(self) -> Split:
        is_lines = self.design.layout == "lines"
        return self.split._replace(tokens=self.split.tokens[:, : self.design.settings.window if is_lines else None])


def _by_text_and_by_word(
    is_right: Float[np.ndarray, "rows length"], scored: Bool[np.ndarray, "rows length"]
) -> list[float]:
    is_last = scored & (scored[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)
    return [float(is_right[mask].mean()) if mask.any() else 0.5 for mask in (is_last, scored)]
