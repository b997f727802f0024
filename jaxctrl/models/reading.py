"""Runs the frozen model once over many texts, in length-sorted batches of a few compiled shapes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.runtime.compiling import Program

logger = logging.getLogger(__name__)

CountFn = Callable[[int, int], None]
"""Is told how many texts are done, out of how many."""

_LONGEST_TEXT = 1024
_TOKENS_IN_A_BATCH = 768
_FINE_BUCKET = 8
_FINE_UP_TO = 32


class Batch(NamedTuple):
    """Some texts, whose places are the `indices`. The other rows are padding, of length 1."""

    indices: list[int]
    tokens: Int[np.ndarray, "rows positions"]
    lengths: Int[np.ndarray, "rows"]


def batches(
    model: LanguageModel, texts: Sequence[Sequence[int]], on_progress: CountFn | None, longest: int = _LONGEST_TEXT
) -> Iterator[Batch]:
    """Yields texts of like length together, in batches of a few shapes."""
    limit = min(model.context, longest)
    if cut := sum(len(text) > limit for text in texts):
        logger.warning("%d of the %d texts are cut to their first %d tokens.", cut, len(texts), limit)
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    done = 0
    while done < len(order):
        positions = min(length_bucket(len(texts[order[done]])), limit)
        rows = max(min(_TOKENS_IN_A_BATCH // positions, len(texts)), 1)
        batch = Batch(order[done : done + rows], np.zeros((rows, positions), np.int32), np.ones(rows, np.int32))
        for row, index in enumerate(batch.indices):
            batch.lengths[row] = length = min(len(texts[index]), limit)
            batch.tokens[row, :length] = texts[index][:length]
        yield batch
        done += len(batch.indices)
        if on_progress is not None:
            on_progress(done, len(texts))


def length_bucket(length: int) -> int:
    """Rounds a length up to 8, 16, 24, 32, and then to two sizes for each doubling."""
    step = _FINE_BUCKET if length <= _FINE_UP_TO else 1 << ((length - 1).bit_length() - 2)
    return max(-(-length // step), 1) * step


@Program
def _log_probs(model: LanguageModel, tokens: Int[Array, "rows positions"]) -> Float[Array, "rows positions-1"]:
    logits = model.logits(model.prefill(tokens).hidden[:, :-1])
    return jnp.take_along_axis(logits, tokens[:, 1:, None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def token_log_probs(
    model: LanguageModel,
    texts: Sequence[Sequence[int]],
    on_progress: CountFn | None = None,
    longest: int = _LONGEST_TEXT,
) -> list[Float[np.ndarray, "_tokens"]]:
    """Returns, for each text, the log-probability of every token after the first."""
    results = [np.zeros(0)] * len(texts)
    for batch in batches(model, texts, on_progress, longest):
        log_probs = np.asarray(_log_probs(model, batch.tokens))
        for index, row, length in zip(batch.indices, log_probs, batch.lengths, strict=False):
            results[index] = row[: max(length - 1, 0)]
    return results


def continuation_log_probs(
    model: LanguageModel, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
) -> list[Float[np.ndarray, "_tokens"]]:
    """Returns those of every token of each continuation, given its prompt. None is cut."""
    texts = [[*prompt, *continuation] for prompt, continuation in zip(prompts, continuations, strict=True)]
    rows = token_log_probs(model, texts, longest=model.context)
    return [row[len(prompt) - 1 :] for row, prompt in zip(rows, prompts, strict=True)]
