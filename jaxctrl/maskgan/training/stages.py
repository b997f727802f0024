"""The training stages: where each starts, what one step does, and how its progress is judged."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, Key

from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.discriminators import DISCRIMINATORS, Critic, Discriminator, PooledDiscriminator
from jaxctrl.maskgan.core.masks import MASKS, Window, with_open_ends
from jaxctrl.maskgan.core.objectives import MovingAverage, Objective
from jaxctrl.maskgan.core.seq2seq import inherit
from jaxctrl.maskgan.core.seqgan import seqgan_step
from jaxctrl.maskgan.core.steps import GAN, Learner, Metrics
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training import measures
from jaxctrl.maskgan.training.model import Model, generator_of, window_of
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS, STAGES
from jaxctrl.metrics.diversity import unique_share
from jaxctrl.support import devices
from jaxctrl.support.process import release_freed_memory

_WARMUP_SHARE = 0.03
_GENERATOR, _DISCRIMINATOR = 0, 1


class Stage:
    """Batches and keys depend only on the seed, the stage and the step, so a resumed run repeats them."""

    def __init__(self, name: str, run: Run, train: Split) -> None:
        self.name, self.run, self.train, self.settings = name, run, train, run.settings
        self.own = getattr(run.settings, "maskgan" if name == "warmup" else name)
        self.steps: int = getattr(run.settings, name).steps + getattr(self.own, "warmup_steps", 0)
        self.evaluate_every: int = getattr(run.settings, name).evaluate_every
        self.generator = generator_of(name, run.settings, run.vocabulary)
        self._example = window_of(np.zeros((1, run.settings.window)), True, [0])

    def fresh(self) -> Any:
        """The state before anything is inherited."""
        raise NotImplementedError

    def start(self) -> Any:
        raise NotImplementedError

    def restored(self, stage: str) -> Any:
        """The latest state of a stage whose networks are those of this one."""
        return jax.device_put(self.run.folder.checkpoints(stage).load("state", jax.eval_shape(self.fresh)))

    def advance(self, state: Any, step: int) -> tuple[Any, Metrics]:
        raise NotImplementedError

    def model(self, state: Any) -> Model:
        raise NotImplementedError

    def validate(self, model: Model) -> dict[str, float]:
        window = measures.blanked(self.run.valid, self.settings, "random", self.settings.validation_windows)
        return {"validation_perplexity": model.perplexity(window)}

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        """The checkpoint with the lowest rank is the stage's best. `first` was measured at step 0."""
        return (measured["validation_perplexity"],)

    def window(self, tokens: Int[Array, "rows length"], labels: Int[Array, "rows"], key: Key[Array, ""]) -> Window:
        if not hasattr(self.own, "mask"):
            return devices.split_rows(Window(tokens, jnp.ones(tokens.shape, bool), labels))
        settings, (mask_key, ends_key) = self.settings, jax.random.split(key)
        blank = MASKS[self.own.mask](mask_key, (len(tokens), settings.window), settings.blank_share)
        blank = with_open_ends(ends_key, blank, settings.all_blank_share, settings.open_end_share)
        return devices.split_rows(Window(tokens, blank, labels))

    def _key(self, *path: Any) -> Key[Array, ""]:
        return functools.reduce(
            jax.random.fold_in, (STAGES.index(self.name), *path), jax.random.key(self.settings.seed)
        )

    def _compiled(self, step_fn: Any, cursor: int) -> Any:
        """Makes `(state, index) -> (state, metrics)` from a core step, with a data cursor of its own."""

        @functools.partial(jax.jit, donate_argnames="state")
        def on_device(state: Any, tokens: Array, labels: Array, index: int) -> Any:
            mask_key, step_key = jax.random.split(self._key(cursor, index))
            return devices.gather(step_fn(state, self.window(tokens, labels, mask_key), step_key))

        seed = (self.settings.seed, STAGES.index(self.name), cursor)
        shape = self.own.batch_size, getattr(self.own, "window", self.settings.window)
        program = None

        def step(state: Any, index: int) -> Any:
            nonlocal program
            arguments = state, *devices.replicate(self.train.batch(seed, index, *shape)), index
            if program is None:
                program = on_device.lower(*arguments).compile()
                jax.block_until_ready(state)
                release_freed_memory()
            return on_device(*arguments)

        return step

    def _learner(self, network: Any, optimizer: optax.GradientTransformation, *example: Any) -> Learner:
        clipped = optax.chain(optax.clip_by_global_norm(self.settings.gradient_clip), optimizer)
        return Learner.create(network, network.init(self._key(), *example), clipped)

    def _inheriting(self, learner: Learner) -> Learner:
        return learner.replace(params=inherit(learner.params, self.run.model(PREDECESSORS[self.name]).params))


class LikelihoodStage(Stage):
    """The language model, and MaskMLE."""

    def __init__(self, name: str, run: Run, train: Split) -> None:
        super().__init__(name, run, train)
        self._step = self._compiled(self._likelihood_step, _GENERATOR)

    def _likelihood_step(self, learner: Learner, window: Window, key: Key[Array, ""]) -> tuple[Learner, Metrics]:
        return steps.likelihood_step(
            learner, window.with_complement() if getattr(self.own, "complement", False) else window, key
        )

    def fresh(self) -> Learner:
        rate = self.own.learning_rate
        if self.own.schedule == "cosine":
            warmup = int(_WARMUP_SHARE * self.steps)
            rate = optax.warmup_cosine_decay_schedule(0.0, rate, warmup, max(self.steps, 1))
        matrices = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
        optimizer = optax.adamw(rate, weight_decay=self.own.weight_decay, mask=matrices)
        return jax.jit(lambda: self._learner(self.generator, optimizer, self._example))()

    def start(self) -> Learner:
        learner = self.fresh()
        if self.name != "lm":
            return self._inheriting(learner)
        # Starting from the words' frequencies saves the steps that would only learn them.
        counts = np.bincount(self.train.tokens.ravel(), minlength=self.generator.sizes.vocab_size) + 1
        bias = jnp.asarray(np.log(counts / counts.sum()), jnp.float32)
        return learner.replace(params={"params": learner.params["params"] | {"word_bias": bias}})

    def advance(self, state: Learner, step: int) -> tuple[Learner, Metrics]:
        return self._step(state, step)

    def model(self, state: Learner) -> Model:
        return Model(self.generator, state.params)

    def validate(self, model: Model) -> dict[str, float]:
        if self.name != "lm":
            return super().validate(model)
        most_tokens = self.settings.validation_windows * self.settings.window
        return {"validation_perplexity": measures.text_perplexity(model, self.run.valid, most_tokens)}


class AdversarialStage(Stage):
    """MaskGAN."""

    def __init__(self, name: str, run: Run, train: Split) -> None:
        super().__init__(name, run, train)
        objective = self.objective
        self._discriminator_step = self._compiled(
            lambda gan, window, key: steps.discriminator_step(gan, objective, window, key), _DISCRIMINATOR
        )
        self._generator_step = self._compiled(self._improve_generator, _GENERATOR)

    @property
    def objective(self) -> Objective:
        own = self.own
        return Objective(own.discount, own.advantage_clip, own.average_decay, own.baseline, own.complement)

    def _discriminator(self) -> Discriminator:
        return DISCRIMINATORS[self.own.discriminator](self.generator.sizes, self.own.discriminator_dropout)

    def _improve_generator(self, gan: GAN, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
        return steps.generator_step(gan, self.objective, window, key)

    def fresh(self) -> GAN:
        own, example, network = self.own, self._example, self._discriminator()

        def build() -> GAN:
            discriminator = self._learner(
                network, optax.adam(own.discriminator_learning_rate), example, example.tokens[None]
            )
            (logits,), features = discriminator.network.apply(discriminator.params, example, example.tokens[None])
            return GAN(
                self._learner(self.generator, optax.adam(own.learning_rate), example),
                discriminator,
                self._learner(Critic(), optax.adam(self.settings.maskgan.critic_learning_rate), features, logits),
                MovingAverage.empty(self.settings.window),
            )

        return jax.jit(build)()

    def start(self) -> GAN:
        return self.restored("warmup")

    def _start_from_generator(self) -> GAN:
        gan = self.fresh()
        generator = gan.generator.replace(params=self.run.model(PREDECESSORS[self.name]).params)
        return gan._replace(generator=generator, discriminator=self._inheriting(gan.discriminator))

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        for update in range(self.own.discriminator_steps):
            state, judged = self._discriminator_step(state, step * self.own.discriminator_steps + update)
        state, generated = self._generator_step(state, step)
        return state, judged | generated

    def model(self, state: GAN) -> Model:
        return Model(self.generator, state.generator.params)

    def validate(self, model: Model) -> dict[str, float]:
        settings = self.settings
        # Far from the seeds that people give to `evaluate`, so that it does not score the draws that chose.
        drawn = measures.unconditional_samples(model, settings.validation_samples, settings.window, ~settings.seed)
        return super().validate(model) | {
            "sample_perplexity": self.run.language_model.perplexity(drawn),
            "unique_4grams": unique_share(drawn.tokens.tolist(), 4) or 0.0,
        }

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        """Validation perplexity would always pick step 0, and sample perplexity alone a collapsed model."""
        shortfall = max(self.own.diversity_floor * first["unique_4grams"] - measured["unique_4grams"], 0)
        return shortfall, measured["sample_perplexity"]


class WarmupStage(AdversarialStage):
    """The discriminator and the critic learn against the best MaskMLE, which stays as it is."""

    def start(self) -> GAN:
        return self._start_from_generator()

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        return self._discriminator_step(state, step)

    def validate(self, model: Model) -> dict[str, float]:
        return {}

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        return ()


class SeqGANStage(AdversarialStage):
    """Its first `warmup_steps` train the discriminator alone."""

    @property
    def objective(self) -> Objective:
        return Objective()

    def _discriminator(self) -> Discriminator:
        return PooledDiscriminator(self.generator.sizes, self.own.discriminator_dropout, self.own.filters)

    def _improve_generator(self, gan: GAN, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
        return seqgan_step(gan, window, key, rollouts=self.own.rollouts)

    def start(self) -> GAN:
        return self._start_from_generator()

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        if step < self.own.warmup_steps:
            state, metrics = self._discriminator_step(state, step * self.own.discriminator_steps)
        else:
            state, metrics = super().advance(state, step)
        return state, {name: value for name, value in metrics.items() if name != "critic_loss"}


def make_stage(name: str, run: Run, train: Split) -> Stage:
    kinds = {"warmup": WarmupStage, "maskgan": AdversarialStage, "seqgan": SeqGANStage}
    return kinds.get(name, LikelihoodStage)(name, run, train)


def gradient_variance(stage: AdversarialStage, gan: GAN, baseline: str, draws: int) -> float:
    """The trace of the covariance of the policy gradient, over draws of the batch, the masks and the fills."""
    objective = dataclasses.replace(stage.objective, baseline=baseline)

    def accumulate(carry: Any, window: Window, key: Key[Array, ""]) -> Any:
        gan, total = carry
        gradient, _, _ = steps.policy_gradient(gan, objective, window, key)
        return (gan, jax.tree.map(jnp.add, total, gradient)), optax.tree.norm(gradient, squared=True)

    draw = stage._compiled(accumulate, _GENERATOR)
    carry, squares = (jax.tree.map(jnp.array, gan), optax.tree.zeros_like(gan.generator.params)), 0.0
    for index in range(draws):
        carry, square = draw(carry, index)
        squares += float(square)
    return (squares - float(optax.tree.norm(carry[1], squared=True)) / draws) / (draws - 1)
