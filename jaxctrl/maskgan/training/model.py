"""A generator or a discriminator with its weights, run on any number of rows in batches of one compiled size."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float, Int, PyTree

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.evaluation.metrics.perplexity import perplexity
from jaxctrl.maskgan.core.adapted import model_of, with_model
from jaxctrl.maskgan.core.generator import Generator, fill
from jaxctrl.maskgan.core.masks import Window, up_to_end
from jaxctrl.maskgan.core.ratio import RatioDiscriminator, resampled_fill
from jaxctrl.maskgan.core.reranking import reranked_fill
from jaxctrl.maskgan.core.seq2seq import Memory, Params
from jaxctrl.maskgan.core.steered import Steering
from jaxctrl.maskgan.core.steps import judged
from jaxctrl.runtime import devices

_TOKENS_IN_A_BATCH = 2560
_FEWEST_ROWS = 8
_STREAM_ROWS = 20
"""As the paper does, a stream is scored in this many parts, side by side."""


def window_of(tokens: npt.ArrayLike, blank: npt.ArrayLike, labels: npt.ArrayLike) -> Window:
    """Makes a window of NumPy arrays, for the host to slice."""
    ids = np.asarray(tokens, np.int32)
    return Window._make((ids, np.broadcast_to(blank, ids.shape), np.asarray(labels, np.int32)))


@functools.partial(jax.jit, static_argnames="generator")
def _log_probs(generator: Generator, params: Params, frozen: LanguageModel | None, window: Window) -> PyTree:
    return devices.gather(with_model(generator, frozen).apply(params, devices.split_rows(window)))


@functools.partial(jax.jit, static_argnames="generator")
def _carried_log_probs(generator: Generator, params: Params, batches: Window) -> Float[Array, "batches rows length"]:
    def read(memory: Memory, window: Window) -> tuple[Memory, Array]:
        log_probs, memory = cast(tuple[Array, Memory], generator.apply(params, window, memory, method="read_on"))
        return memory, log_probs

    return jax.lax.scan(read, Memory.empty(batches.label.shape[1], generator.sizes), batches)[1]


@functools.partial(jax.jit, static_argnames="network")
def _logits(
    network: nn.Module, params: Params, generator_params: Params, frozen: LanguageModel | None, window: Window
) -> PyTree:
    network = with_model(network, frozen)
    window = devices.split_rows(window)
    return devices.gather(judged(network, params, generator_params, window, window.tokens[None])[0][0])


@functools.partial(jax.jit, static_argnames=("generator", "discriminator", "particles", "end"))
def _fill(
    window: Window,
    ids: Int[Array, "rows ids"],
    seed: int,
    generator: Generator,
    params: Params,
    frozen: LanguageModel | None,
    label_bias: Float[Array, "labels vocab"] | None,
    steering: Steering | None,
    discriminator: Any,
    discriminator_params: Params,
    particles: int | None,
    end: int | None,
    **shaping: Any,
) -> Array:
    keys = jax.vmap(lambda row: functools.reduce(jax.random.fold_in, row, jax.random.key(seed)))(ids)
    window, keys = devices.split_rows((window, keys))
    generator, discriminator = with_model((generator, discriminator), frozen)

    def bias(window: Window) -> Array | None:
        return None if label_bias is None else label_bias[window.label]

    def plain_fill(window: Window, keys: Array) -> Array:
        return fill(generator, params, window, keys, steering=steering, bias=bias(window), **shaping)

    def judge(filled: Window) -> Array:
        return discriminator.apply(discriminator_params, filled, filled.tokens[None])[0][0]

    if particles is None:
        return devices.gather(plain_fill(window, keys))
    if not isinstance(discriminator, RatioDiscriminator):
        return devices.gather(reranked_fill(plain_fill, judge, window, keys, particles=particles, end=end))
    weights = discriminator_params, params
    return devices.gather(
        resampled_fill(discriminator, *weights, window, keys, particles=particles, bias=bias(window), **shaping)
    )


class Judge(NamedTuple):
    """A discriminator, and the stage that trained it. `end` is the token after which its texts were padding."""

    network: nn.Module
    params: Params
    stage: str
    end: int | None

    def logits(self, model: "Model", window: Window) -> Float[np.ndarray, "rows length"]:
        """Returns each word's logit for being real, and not one of this model's."""
        weights = devices.replicate((self.params, model.params, model_of(self.network)))
        return _in_batches(functools.partial(_logits, with_model(self.network, None), *weights), window)


class Model(NamedTuple):
    """A generator with its weights. With `particles`, it writes by its distribution times the `judge`'s odds."""

    generator: Generator
    params: Params
    label_bias: Float[np.ndarray, "labels vocab"] | None = None
    judge: Judge | None = None
    particles: int | None = None

    def log_probs(self, window: Window) -> Float[np.ndarray, "rows length"]:
        """Returns each word's log-probability, with the true words fed back."""
        weights = devices.replicate((self.params, model_of(self.generator)))
        return _in_batches(functools.partial(_log_probs, with_model(self.generator, None), *weights), window)

    def perplexity(self, window: Window, end: int | None = None) -> float:
        """Returns that of the blanked words up to each row's `end`."""
        return perplexity(self.log_probs(window)[np.asarray(window.blank & up_to_end(window.tokens, end))]) or math.nan

    def carried_perplexity(self, window: Window, most: int | None = None) -> float:
        """Returns that of the blanked words in a stream's windows, with the state carried from each to the next.

        With `most`, it reads about so many: the first of each part of the stream.
        """
        rows = min(_STREAM_ROWS, math.isqrt(len(window.tokens)))

        def in_batches(array: npt.ArrayLike) -> np.ndarray:
            array = np.asarray(array)
            padded = np.pad(array, [(0, -len(array) % rows)] + [(0, 0)] * (array.ndim - 1))
            return padded.reshape(rows, -1, *array.shape[1:]).swapaxes(0, 1)[: most and max(most // rows, 1)]

        batches = jax.tree.map(in_batches, window)
        log_probs = _carried_log_probs(self.generator, *devices.replicate((self.params, batches)))
        return perplexity(np.asarray(log_probs)[batches.blank]) or math.nan

    def fill(
        self,
        window: Window,
        ids: Int[np.ndarray, "rows ids"],
        seed: int,
        temperature: float = 1.0,
        banned: Sequence[int] = (),
        steering: Steering | None = None,
    ) -> Int[np.ndarray, "rows length"]:
        """Fills a window's blanks. A row's draws depend on the seed and its `ids` alone."""
        discriminator, discriminator_params, _, end = self.judge or (None,) * 4
        arrays = {"params": self.params, "label_bias": self.label_bias, "discriminator_params": discriminator_params}
        run = functools.partial(
            _fill,
            seed=seed,
            generator=with_model(self.generator, None),
            discriminator=with_model(discriminator, None),
            end=end,
            particles=self.particles,
            temperature=float(temperature),
            banned=np.isin(np.arange(self.generator.sizes.vocab_size), banned),
            **devices.replicate(arrays | {"steering": steering, "frozen": model_of(self.generator)}),
        )
        return _in_batches(run, window, ids.astype(np.int32), copies=self.particles or 1)


def _in_batches(run: Callable[..., Array], window: Window, *others: np.ndarray, copies: int = 1) -> np.ndarray:
    rows, length = window.tokens.shape
    size = min(max(_TOKENS_IN_A_BATCH // length // copies, 1), max(1 << (rows - 1).bit_length(), _FEWEST_ROWS))
    results = []
    for start in range(0, rows, size):
        chosen = np.arange(start, start + size).clip(max=rows - 1)
        batch = jax.tree.map(lambda array, chosen=chosen: np.asarray(array)[chosen], (window, *others))
        results.append(run(*devices.replicate(batch)))
    return np.concatenate(jax.device_get(results))[:rows]
