"""The checks of a `LanguageModel`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxctrl.core.lm.cache import Cache
from jaxctrl.core.lm.contract import LanguageModel, Prefill
from jaxctrl.errors import require
from jaxctrl.evaluation.conformance.probes import (
    IS_FIRST_ROW,
    LAST,
    LENGTHS,
    POSITIONS,
    PRESENT,
    ROWS,
    Check,
    Kept,
    are_close,
    first_row,
    require_shape,
    tokens_of,
)


class ModelChecks:
    """Checks a model. Each method of `all` raises for one kind of fault."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._prefill = jax.jit(type(model).prefill)
        self._step = jax.jit(type(model).step, static_argnames="first_layer")

    @property
    def all(self) -> list[Check]:
        """The checks, in order."""
        return [self.reading, self.embeddings, self.stepping, self.deltas, self.offsets, self.layers, self.context]

    def reading(self) -> None:
        """Checks `prefill`."""
        model = self._model
        hidden, layers, streams = self._read()
        require(jax.tree.leaves(model), "It has no leaves. Hold the weights in a field, and not in a closure.")
        require(
            len(layers) == len(streams) == model.depth, "prefill must give keys, values and a stream for each layer."
        )
        require_shape("The hidden state from prefill", hidden, rows=ROWS, positions=POSITIONS, width=model.width)
        require(np.isfinite(hidden).all(), "prefill gives numbers that are not finite.")
        require(
            are_close(np.asarray(hidden)[PRESENT], np.asarray(self._read(PRESENT).hidden)[PRESENT]),
            "In prefill, a position depends on later ones. Mask them.",
        )
        require(
            are_close(*map(first_row, (hidden, self._read(IS_FIRST_ROW).hidden))), "In prefill, rows affect each other."
        )

    def embeddings(self) -> None:
        """Checks that the ways into and out of the model agree."""
        model = self._model
        tokens = tokens_of(self._model)
        hidden = self._read().hidden
        require_shape("What logits gives", model.logits(hidden), rows=ROWS, positions=POSITIONS, vocab=model.vocab_size)
        chosen = jnp.take_along_axis(model.logits(hidden[:, 0]), tokens, axis=-1)
        require(are_close(chosen, model.logits_of(hidden[:, 0], tokens)), "logits_of disagrees with logits.")
        certain = model.expected_embedding(jax.nn.one_hot(tokens[:, 0], model.vocab_size, dtype=np.float32))
        require(are_close(model.embed(tokens[:, 0]), certain), "expected_embedding of one sure token is not its embed.")

    def stepping(self) -> None:
        """Checks `step` against `prefill`."""
        read = self._read()
        hidden, entry = self._stepped(self._cache())
        require(
            are_close(read.hidden[LAST], hidden),
            "step disagrees with prefill. Each row's position is its cache.length, and it sees only the slots before.",
        )
        expected = jax.tree.map(lambda array: array[LAST[0], :, LAST[1], None], read.layers)
        require(are_close(expected, entry), "step must return its position's keys and values, as prefill has them.")

    def deltas(self) -> None:
        """Checks that a step heeds the cache's delta."""
        cache = self._cache()
        moved = cache.with_delta(jax.tree.map(lambda array: -array[:, :, :2], cache.layers), jnp.ones(ROWS, jnp.int32))
        require(
            are_close(self._stepped(moved.merged())[0], self._stepped(moved)[0]),
            "step ignores the cache's delta, so PPLM would not steer. Attend through cache.views().",
        )

    def offsets(self) -> None:
        """Checks that both add an offset alike."""
        model = self._model
        read = self._read()
        offset = (
            np.random.default_rng(0).normal(0, np.std(read.streams[0]), (model.depth, ROWS, model.width)).astype("f")
        )
        shifted = self._prefill(model, tokens_of(model), offset)
        require(not are_close(read.hidden, shifted.hidden), "prefill ignores the offset, so a vector would not steer.")
        require(
            are_close(shifted.hidden[LAST], self._stepped(Cache(shifted.layers, LENGTHS - 1), offset)[0]),
            "step and prefill add the offset differently. Add offset[layer] to the input of each layer.",
        )

    def layers(self) -> None:
        """Checks that a step can run some of the layers."""
        if (middle := self._model.depth // 2) == 0:
            return
        lower, upper = self._cache().split(middle)
        hidden, _ = self._step(self._model, self._stepped(lower)[0], upper, first_layer=middle)
        require(
            are_close(self._stepped(self._cache())[0], hidden),
            "step must run only the cache's layers, from first_layer on, and pass the residual stream between them.",
        )

    def context(self) -> None:
        """Checks that a step past the context gives NaN."""
        hidden, _ = self._stepped(self._cache().replace(length=np.full(ROWS, self._model.context, np.int32)))
        require(np.isnan(hidden).all(), "Past the context, step must give NaN. JAX clamps an index without a word.")

    def _read(self, kept: Kept = True) -> Prefill:
        return self._prefill(self._model, tokens_of(self._model, kept))

    def _cache(self) -> Cache:
        """Returns a cache that lacks each row's last token, and whose unused slots hold something else."""
        return Cache(self._read(np.arange(POSITIONS)[None] < LENGTHS[:, None] - 1).layers, LENGTHS - 1)

    def _stepped(self, cache: Cache, offset: np.ndarray | None = None) -> tuple[Array, PyTree]:
        return self._step(self._model, self._model.embed(tokens_of(self._model)[LAST]), cache, offset)
