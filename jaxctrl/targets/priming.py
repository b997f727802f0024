"""How an opening changes the way that a model reads ordinary text after it."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.perturbation import TINY
from jaxctrl.core.numerics import einsum, round_up
from jaxctrl.errors import require
from jaxctrl.io.digests import digest
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.memo import Memo, Result
from jaxctrl.targets.ordinary_text import ordinary_sentences

_ROWS = 16
_SENTENCE_TOKENS = 12
_LENGTH_BUCKET = 16
_LISTED = 6
_LONGEST_LISTING = 19

_found = Memo(64)


class Shift(NamedTuple):
    """The change from unwanted openings to wanted ones. In each layer, `direction` is as long as the stream."""

    direction: Float[np.ndarray, "layers width"]
    log_probs: Float[np.ndarray, "vocab"]


@Program
def _means(
    model: LanguageModel,
    tokens: Int[Array, "rows positions"],
    of_streams: Float[Array, "rows positions"],
    of_logits: Float[Array, "rows positions"],
) -> tuple[Array, Array, Array]:
    hidden, _, streams = model.prefill(tokens)
    stacked = jnp.stack(streams)
    logits = model.logits(einsum("bt,btd->d", of_logits, hidden)[None])[0]
    lengths = einsum("bt,lbt->l", of_streams, jnp.linalg.norm(stacked, axis=-1))
    return einsum("bt,lbtd->ld", of_streams, stacked), lengths, logits


def once(pretrained: Pretrained, question: object, find: Callable[[], Result]) -> Result:
    """Asks a model something only once in a process, by the content of both."""
    return _found.get(digest(pretrained.fingerprint, pretrained.dtype, pretrained.vocabulary_hash, question), find)


def shift(
    pretrained: Pretrained, wanted: Sequence[list[int]], unwanted: Sequence[list[int]], are_examples: bool = False
) -> Shift:
    """Finds the shift between openings. Each is token ids, and is followed by the same sentence as its counterpart.

    Where the openings `are_examples` of what is wanted, their own positions count towards the direction too.
    """
    return once(
        pretrained, (wanted, unwanted, are_examples), lambda: _shift(pretrained, wanted, unwanted, are_examples)
    )


def _shift(
    pretrained: Pretrained, wanted: Sequence[list[int]], unwanted: Sequence[list[int]], are_examples: bool
) -> Shift:
    sentences = [pretrained.word_tokens(text)[:_SENTENCE_TOKENS] for text in ordinary_sentences()[:_ROWS]]
    longest = max(map(len, [*wanted, *unwanted])) + _SENTENCE_TOKENS
    require(longest <= pretrained.model.context, f"The context of {pretrained.name} is too short. Use a shorter text.")
    places = np.arange(min(round_up(longest, _LENGTH_BUCKET), pretrained.model.context))[None]

    def read(openings: Sequence[list[int]]) -> list[np.ndarray]:
        tokens = np.zeros((_ROWS, places.size), np.int32)
        starts, ends = np.zeros((2, _ROWS, 1))
        for row, (opening, sentence) in enumerate(zip(itertools.cycle(openings), sentences)):
            starts[row] = len(opening)
            ends[row] = len(opening + sentence)
            tokens[row, : len(opening + sentence)] = opening + sentence
        masks = ((places >= first) & (places < ends) for first in (1 if are_examples else starts, starts))
        shares = (np.float32(mask / mask.sum()) for mask in masks)
        return list(map(np.asarray, _means(pretrained.model, tokens, *shares)))

    streams, lengths, logits = read(wanted)
    other_streams, _, other_logits = read(unwanted)
    away = streams - other_streams
    gains = logits - other_logits
    direction = away * (lengths / (np.linalg.norm(away, axis=-1) + TINY))[:, None]
    return Shift(direction, gains - np.average(gains, weights=np.exp(other_logits - other_logits.max())))


def shift_by_words(pretrained: Pretrained, wanted: Sequence[str], unwanted: Sequence[str]) -> Shift:
    """Finds the shift between openings that each list a few of the words."""

    def listings(words: Sequence[str]) -> list[list[int]]:
        rng = np.random.default_rng(0)
        texts = (", ".join(words[index] for index in rng.permutation(len(words))[:_LISTED]) for _ in range(_ROWS))
        return [pretrained.encode(text)[:_LONGEST_LISTING] + pretrained.continuation_tokens(".") for text in texts]

    return shift(pretrained, listings(wanted), listings(unwanted), are_examples=True)
