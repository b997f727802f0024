"""The stages that train by likelihood: the language model, and MaskMLE."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Key

from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.masks import Window, up_to_end
from jaxctrl.maskgan.core.seq2seq import Memory, Params, inherit
from jaxctrl.maskgan.core.steps import Learner, Metrics
from jaxctrl.maskgan.data.corpus import Batch, Split
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS
from jaxctrl.maskgan.training.stages import GENERATOR, Stage, State, UserCode, cosine


class _ByLikelihood(Stage[State]):
    """What the two ways to read the text share."""

    def __init__(self, name: str, run: Run, train: Split, users: UserCode) -> None:
        super().__init__(name, run, train, users)
        self._complement: bool = getattr(self.table, "complement", False)
        self._step = self.compiled(self._learn_from_masks, GENERATOR)

    def advance(self, state: State, step: int) -> tuple[State, Metrics]:
        return self._step(state, step)

    def _learn_from_masks(self, state: State, window: Window, key: Key[Array, ""]) -> tuple[State, Metrics]:
        return self._learn(state, window.with_complement() if self._complement else window, key)

    def _learn(self, state: State, window: Window, key: Key[Array, ""]) -> tuple[State, Metrics]:
        raise NotImplementedError

    def _fresh_learner(self) -> Learner:
        table = self.table
        rate = cosine(table.learning_rate, self.steps) if table.schedule == "cosine" else table.learning_rate
        matrices = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
        return self._fresh_generator(optax.adamw(rate, weight_decay=table.weight_decay, mask=matrices))

    def _started(self, fresh: Learner) -> Learner:
        if self.name == "lm":
            params = fresh.params if self.settings.model else self._with_frequencies(fresh.params)
        else:
            params = inherit(fresh.params, self.run.model(PREDECESSORS[self.name]).params)
        return Learner.create(fresh.network, params, fresh.optimizer)

    def _with_frequencies(self, params: Params) -> Params:
        """Starts from the words' frequencies, which saves the steps that would only learn them."""
        tokens = self.train.tokens[np.asarray(up_to_end(self.train.tokens, self.generator.end))]
        counts = np.bincount(tokens, minlength=self.generator.sizes.vocab_size) + 1
        return {"params": params["params"] | {"word_bias": jnp.asarray(np.log(counts / counts.sum()), jnp.float32)}}


class WindowStage(_ByLikelihood[Learner]):
    """Learns from shuffled windows, each from a zero state."""

    def _built(self) -> Learner:
        return self._fresh_learner()

    def start(self) -> Learner:
        return self._started(self.fresh())

    def learner(self, state: Learner) -> Learner:
        return state

    def _learn(self, state: Learner, window: Window, key: Key[Array, ""]) -> tuple[Learner, Metrics]:
        return steps.likelihood_step(state, window, key)

    def validate(self, state: Learner, step: int) -> dict[str, float]:
        if self.name != "lm":
            return super().validate(state, step)
        most_tokens = self.settings.validation_windows * self.settings.window
        return {"validation_perplexity": self.meter.text_perplexity(self.model(state), most_tokens)}


class Reader(NamedTuple):
    """A generator in the middle of a stream."""

    generator: Learner
    memory: Memory


class StreamStage(_ByLikelihood[Reader]):
    """Reads a stream in order, and carries the state from each window to the next.

    Some rows start afresh at each step, since `fill` and `sample` have no text before theirs.
    """

    def _built(self) -> Reader:
        rows = self.table.batch_size * (2 if self._complement else 1)
        return Reader(self._fresh_learner(), Memory.empty(rows, self.generator.sizes))

    def start(self) -> Reader:
        fresh = self.fresh()
        return fresh._replace(generator=self._started(fresh.generator))

    def learner(self, state: Reader) -> Learner:
        return state.generator

    def _batch(self, seed: tuple[int, ...], index: int, rows: int, length: int) -> Batch:
        return self.train.consecutive_batch(seed, index, rows, length)

    def _learn(self, state: Reader, window: Window, key: Key[Array, ""]) -> tuple[Reader, Metrics]:
        carry_key, step_key = jax.random.split(key)
        goes_on = jax.random.bernoulli(carry_key, jnp.float32(self.table.carry), window.label.shape)
        generator, memory, metrics = steps.stream_step(state.generator, window, state.memory.kept(goes_on), step_key)
        return Reader(generator, memory), metrics

    def validate(self, state: Reader, step: int) -> dict[str, float]:
        most = self.settings.validation_windows
        return {"validation_perplexity": self.meter.carried_perplexity(self.model(state), self.name == "lm", most)}
