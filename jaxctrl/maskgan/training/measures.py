"""Measures of a MaskGAN generator. Their masks are fixed, so that all models are scored on the same words."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxctrl.maskgan.core.masks import MASKS, Window
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.maskgan.training.settings import RunSettings
from jaxctrl.metrics import diversity

_LONG_ROW = 400
_ORDERS = (2, 3, 4)


def blanked(split: Split, settings: RunSettings, mask: str, most: int | None = None) -> Window:
    tokens, labels = split.windows(settings.window, most)
    blank = np.array(MASKS[mask](jax.random.key(0), (len(tokens), settings.window), settings.blank_share))
    blank[0, -1] |= not blank.any()
    return window_of(tokens, blank, labels)


def text_perplexity(language_model: Model, split: Split, most_tokens: int | None = None) -> float:
    """Of every word. A stream is read in rows long enough that the few cold starts hardly count."""
    length = min(_LONG_ROW, split.tokens.shape[1]) if len(split.tokens) == 1 else split.tokens.shape[1]
    padding, most = ((0, 0), (0, -split.tokens.shape[1] % length)), most_tokens and max(most_tokens // length, 1)
    tokens, labels = split._replace(tokens=np.pad(split.tokens, padding, constant_values=-1)).windows(length, most)
    return language_model.perplexity(window_of(tokens.clip(min=0), tokens >= 0, labels))


def unconditional_samples(model: Model, count: int, length: int, seed: int, temperature: float = 1.0) -> Window:
    """The model's own distribution, markers included. The labels take turns."""
    rows = np.arange(count)
    window = window_of(np.zeros((count, length)), True, rows % model.generator.sizes.labels)
    return window_of(model.fill(window, rows[:, None], seed, temperature), True, window.label)


def likelihoods(model: Model, language_model: Model, split: Split, settings: RunSettings) -> dict[str, Any]:
    """Measures on real text. docs/maskgan.md defines each one."""
    window = blanked(split, settings, "random")
    return {
        "lm_perplexity": text_perplexity(language_model, split),
        "infill_perplexity": model.perplexity(window),
        "lm_infill_perplexity": language_model.perplexity(window),
        "blanked_words": int(window.blank.sum()),
    }


def sample_quality(
    model: Model,
    language_model: Model,
    split: Split,
    settings: RunSettings,
    samples: int,
    seed: int,
    temperature: float,
) -> dict[str, Any]:
    """Measures on what the model writes."""
    spans = blanked(split, settings, "contiguous", samples)
    drawn = unconditional_samples(model, samples, settings.window, seed, temperature)
    texts, reference = drawn.tokens.tolist(), split.tokens.tolist()
    filled = model.fill(spans, np.arange(len(spans.tokens))[:, None], seed, temperature)
    fills = _blanked_words(filled, spans)
    return {
        "sample_perplexity": language_model.perplexity(drawn),
        "fill_perplexity": language_model.perplexity(window_of(filled, spans.blank, spans.label)),
        **{f"unique_{n}grams": diversity.unique_share(texts, n) for n in _ORDERS},
        **{f"overlap_{n}grams": diversity.overlap(fills, reference, n) for n in _ORDERS},
        "self_bleu": diversity.self_bleu(texts),
        "samples": samples,
    }


def _blanked_words(tokens: Int[np.ndarray, "rows length"], window: Window) -> list[list[int]]:
    return [row[blank].tolist() for row, blank in zip(tokens, np.asarray(window.blank), strict=True)]
