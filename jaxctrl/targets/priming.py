"""How an opening changes the way that a model reads ordinary text after it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import einsum, round_up
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support import compiling
from jaxctrl.targets.ordinary_text import ordinary_sentences

ROWS = 16
_SENTENCE_TOKENS, _LENGTH_BUCKET, _LISTED, _LONGEST_LISTING = 12, 16, 6, 19


class Shift(NamedTuple):
    """From the unwanted openings to the wanted. In each layer, `direction` is as long as the residual stream."""

    direction: Float[np.ndarray, "layers width"]
    log_probs: Float[np.ndarray, "vocab"]


@compiling.jit
def _means(
    model: LanguageModel, tokens: Int[Array, "rows positions"], shares: Float[Array, "rows positions"]
) -> tuple[Array, Array, Array]:
    hidden, _, streams = model.prefill(tokens)
    stacked = jnp.stack(streams)
    lengths = einsum("bt,lbt->l", shares, jnp.linalg.norm(stacked, axis=-1))
    return einsum("bt,lbtd->ld", shares, stacked), lengths, model.logits(einsum("bt,btd->d", shares, hidden)[None])[0]


def shift(pretrained: Pretrained, wanted: Sequence[list[int]], unwanted: Sequence[list[int]]) -> Shift:
    """Each opening is token ids, and each is followed by the same sentence as its counterpart."""
    sentences = [pretrained.word_tokens(text)[:_SENTENCE_TOKENS] for text in ordinary_sentences()[:ROWS]]
    longest = max(map(len, [*wanted, *unwanted])) + _SENTENCE_TOKENS
    require(longest <= pretrained.model.context, f"The context of {pretrained.name} is too short. Use a shorter text.")
    positions = min(round_up(longest, _LENGTH_BUCKET), pretrained.model.context)

    def read(openings: Sequence[list[int]]) -> list[np.ndarray]:
        tokens, counted = np.zeros((ROWS, positions), np.int32), np.zeros((ROWS, positions), np.float32)
        for row, sentence in enumerate(sentences):
            opening = openings[row % len(openings)]
            tokens[row, : len(opening) + len(sentence)] = opening + sentence
            counted[
                row, (1 if __import__("os").environ.get("ALLPOS") else len(opening)) : len(opening) + len(sentence)
            ] = 1
        return list(map(np.asarray, _means(pretrained.model, tokens, counted / counted.sum())))

    (streams, lengths, logits), (other_streams, _, other_logits) = read(wanted), read(unwanted)
    away, gains = streams - other_streams, logits - other_logits
    likely = np.exp(other_logits - other_logits.max())
    return Shift(
        away * (lengths / (np.linalg.norm(away, axis=-1) + TINY))[:, None], gains - np.average(gains, weights=likely)
    )


def listings(pretrained: Pretrained, words: Sequence[str]) -> list[list[int]]:
    """Openings that are each a few of the words, with commas."""
    rng = np.random.default_rng(0)
    texts = (", ".join(words[index] for index in rng.permutation(len(words))[:_LISTED]) for _ in range(ROWS))
    return [pretrained.encode(text)[:_LONGEST_LISTING] + pretrained.continuation_tokens(".") for text in texts]
