"""A generator with its weights, run on any number of rows in batches of one compiled size."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.maskgan.core.generator import Generator, fill
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.seq2seq import Params, Sizes
from jaxctrl.maskgan.core.steered import Steering
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.settings import RunSettings
from jaxctrl.metrics.perplexity import perplexity
from jaxctrl.support import devices

_TOKENS_IN_A_BATCH = 2560
_FEWEST_ROWS = 8


def generator_of(stage: str, settings: RunSettings, vocabulary: Vocabulary) -> Generator:
    sizes = Sizes(len(vocabulary.tokens), settings.width, settings.layers, max(len(vocabulary.labels), 1))
    dropout = getattr(settings, "maskgan" if stage == "warmup" else stage).dropout
    return Generator(sizes, dropout, reads_context=settings.generator == "seq2seq" and stage not in ("lm", "seqgan"))


def window_of(tokens: Any, blank: Any, labels: Any) -> Window:
    """A window of NumPy arrays, for the host to slice."""
    arrays: Any = (np.asarray(tokens, np.int32), np.broadcast_to(blank, np.shape(tokens)), np.asarray(labels, np.int32))
    return Window(*arrays)


@functools.partial(jax.jit, static_argnames="generator")
def _log_probs(generator: Generator, params: Params, window: Window) -> Any:
    return devices.gather(generator.apply(params, devices.split_rows(window)))


@functools.partial(jax.jit, static_argnames="generator")
def _fill(
    generator: Generator,
    params: Params,
    window: Window,
    ids: Int[Array, "rows ids"],
    seed: int,
    temperature: float,
    banned: Array,
    steering: Steering | None,
) -> Array:
    keys = jax.vmap(lambda row: functools.reduce(jax.random.fold_in, row, jax.random.key(seed)))(ids)
    window, keys = devices.split_rows((window, keys))
    return devices.gather(
        fill(generator, params, window, keys, temperature=temperature, banned=banned, steering=steering)
    )


class Model(NamedTuple):
    generator: Generator
    params: Params

    def log_probs(self, window: Window) -> Float[np.ndarray, "rows length"]:
        run = functools.partial(_log_probs, self.generator, devices.replicate(self.params))
        return _in_batches(run, window)

    def perplexity(self, window: Window) -> float:
        """Of the blanked words, with the true words fed back."""
        return perplexity(self.log_probs(window)[np.asarray(window.blank)]) or math.nan

    def fill(
        self,
        window: Window,
        ids: Int[np.ndarray, "rows ids"],
        seed: int,
        temperature: float = 1.0,
        banned: Bool[np.ndarray, "vocab"] | None = None,
        steering: Steering | None = None,
    ) -> Int[np.ndarray, "rows length"]:
        """A row's draws depend on the seed and its `ids` alone."""
        banned = np.zeros(self.generator.sizes.vocab_size, bool) if banned is None else banned
        run = functools.partial(
            _fill,
            self.generator,
            devices.replicate(self.params),
            seed=seed,
            temperature=float(temperature),
            banned=banned,
            steering=devices.replicate(steering),
        )
        return _in_batches(run, window, ids.astype(np.int32))


def _in_batches(run: Callable[..., Array], window: Window, *others: np.ndarray) -> np.ndarray:
    rows, length = window.tokens.shape
    size = min(max(_TOKENS_IN_A_BATCH // length, 1), max(1 << (rows - 1).bit_length(), _FEWEST_ROWS))
    results = []
    for start in range(0, rows, size):
        chosen = np.arange(start, start + size).clip(max=rows - 1)
        batch = jax.tree.map(lambda array, chosen=chosen: np.asarray(array)[chosen], (window, *others))
        results.append(run(*devices.replicate(batch)))
    return np.concatenate(jax.device_get(results))[:rows]
