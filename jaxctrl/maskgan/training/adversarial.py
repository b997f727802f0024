"""The stages that have a discriminator."""

from typing import cast

import jax
import numpy as np
import optax
from jaxtyping import Array, Key

from jaxctrl.evaluation.metrics.diversity import unique_share
from jaxctrl.maskgan.core import ratio, steps
from jaxctrl.maskgan.core.discriminators import Critic
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.objectives import Objective, mean_over
from jaxctrl.maskgan.core.seq2seq import Params, inherit
from jaxctrl.maskgan.core.seqgan import seqgan_step
from jaxctrl.maskgan.core.steps import GAN, Learner, Metrics
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.likelihood import StreamStage, WindowStage
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS, WARMUPS
from jaxctrl.maskgan.training.stages import (
    DISCRIMINATOR,
    GENERATOR,
    LANGUAGE_MODEL,
    Stage,
    UserCode,
    cosine,
)


class AdversarialStage(Stage[GAN]):
    """MaskGAN, or our variant of it. Its generator first moves after `last_warmup_step`, if the stage has a warm-up."""

    last_warmup_step: int | None = None

    def __init__(self, name: str, run: Run, train: Split, users: UserCode) -> None:
        super().__init__(name, run, train, users)
        objective = self.objective
        self._discriminator_step = self.compiled(
            lambda gan, window, key: steps.discriminator_step(gan, objective, window, key), DISCRIMINATOR
        )
        self._generator_step = self.compiled(self._improve_generator, GENERATOR)

    @property
    def objective(self) -> Objective:
        """How the stage's rewards become a policy gradient."""
        table = self.table
        return Objective(
            table.discount,
            table.advantage_clip,
            table.average_decay,
            table.baseline,
            table.complement,
            self.users.reward,
        )

    def _improve_generator(self, gan: GAN, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
        return steps.generator_step(gan, self.objective, window, key)

    def _built(self) -> GAN:
        judging = self.settings.maskgan if self.name == "seqgan" else self.table
        return steps.make_gan(
            self._fresh_generator(optax.adam(self.table.learning_rate)),
            self._key(),
            self.settings.window,
            discriminator=self.run.design.discriminator(self.name),
            critic=Critic(counts_blanks=judging.critic == "counting"),
            discriminator_optimizer=self._clipped(optax.adam(self._discriminator_rate())),
            critic_optimizer=self._clipped(optax.adam(judging.critic_learning_rate)),
        )

    def _discriminator_rate(self) -> optax.ScalarOrSchedule:
        """Returns one schedule for the warm-up and the GAN, since one optimiser goes through both."""
        rate = self.table.discriminator_learning_rate
        name = PREDECESSORS[WARMUPS.get(self.name, self.name)]
        if name not in WARMUPS:
            return rate
        warmup = getattr(self.settings, name)
        first = self.settings.first_steps(name)
        if not (first or warmup.learning_rate):
            return rate
        steady = optax.constant_schedule(rate)
        warming = cosine(warmup.learning_rate, warmup.steps) if warmup.learning_rate else steady
        schedules = [cosine(self.settings.lm.learning_rate, first), warming, steady]
        return optax.join_schedules(schedules, [first, first + warmup.steps])

    def learner(self, state: GAN) -> Learner:
        return state.generator

    def start(self) -> GAN:
        return self.restored(PREDECESSORS[self.name])

    def _start_from_generator(self) -> GAN:
        gan = self.fresh()
        trained = self.run.model(PREDECESSORS[self.name]).params
        if isinstance(gan.discriminator.network, ratio.RatioDiscriminator):
            params: Params = ratio.with_models(gan.discriminator.params, self.run.language_model.params, trained)
        else:
            params = inherit(gan.discriminator.params, trained)
        return gan._replace(
            generator=gan.generator.replace(params=trained), discriminator=gan.discriminator.replace(params=params)
        )

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        for update in range(self.table.discriminator_steps):
            state, judged = self._discriminator_step(state, step * self.table.discriminator_steps + update)
        state, generated = self._generator_step(state, step)
        return state, judged | generated

    def validate(self, state: GAN, step: int) -> dict[str, float]:
        drawn = self.meter.samples(self.model(state), self.settings.validation_samples, self._validation_seed)
        texts = self.meter.words(np.asarray(drawn.tokens))
        written = {
            "sample_perplexity": self.run.language_model.perplexity(drawn, self.generator.end),
            "unique_4grams": unique_share(texts, 4) or 0.0,
            "sample_length": float(np.mean(list(map(len, texts)))),
        }
        return super().validate(state, step) | written | self._accuracy(state, step)

    def _accuracy(self, state: GAN, step: int) -> dict[str, float]:
        judge = self.run.design.judge(self.name, state.discriminator.params)
        count = self.settings.validation_windows
        measured = self.meter.accuracy(judge, self.model(state), count, self._validation_seed, self.name == "seqgan")
        if self.last_warmup_step and self.last_warmup_step <= step < self.last_warmup_step + self.evaluate_every:
            self.meter.warn_of_chance(measured["discriminator_accuracy"], count)
        return measured

    def is_at_chance(self, measured: dict[str, float], step: int) -> bool:
        is_warm = step >= (self.last_warmup_step or 0)
        count = self.settings.validation_windows
        return is_warm and step < self.steps and self.meter.is_chance(measured["discriminator_accuracy"], count)

    @property
    def _validation_seed(self) -> int:
        """A seed far from those that people give to `evaluate`, which so does not score the draws that chose."""
        return ~self.settings.seed

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        """Ranks by any shortfall in diversity, and then by the samples' perplexity.

        Validation perplexity would always pick step 0, and sample perplexity alone a collapsed model.
        """
        shortfall = max(self.table.diversity_floor * first["unique_4grams"] - measured["unique_4grams"], 0)
        return shortfall, measured["sample_perplexity"]


class WarmupStage(AdversarialStage):
    """The discriminator and the critic learn against the best MaskMLE, which stays as it is."""

    def __init__(self, name: str, run: Run, train: Split, users: UserCode) -> None:
        super().__init__(name, run, train, users)
        self.last_warmup_step = self.steps
        self._lm_step = self.compiled(self._improve_language_model, LANGUAGE_MODEL, self.settings.lm)

    def _improve_language_model(self, gan: GAN, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
        network = self.generator.clone(dropout=self.settings.lm.dropout, reads_context=False)
        scored = steps.counted(network, window)

        def loss_fn(params: Params) -> Array:
            log_probs = network.apply({"params": params["params"]["language_model"]}, window, key)
            return -mean_over(scored, cast(Array, log_probs))

        loss, gradient = jax.value_and_grad(loss_fn)(gan.discriminator.params)
        return gan._replace(discriminator=gan.discriminator.updated(gradient, loss)), {"lm_loss": loss}

    def start(self) -> GAN:
        return self._start_from_generator()

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        return (self._lm_step if step < self.settings.first_steps(self.name) else self._discriminator_step)(state, step)

    def validate(self, state: GAN, step: int) -> dict[str, float]:
        return self._accuracy(state, step) if step else {}

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        return ()


class SeqGANStage(AdversarialStage):
    """SeqGAN, whose first `warmup_steps` train the discriminator alone."""

    def __init__(self, name: str, run: Run, train: Split, users: UserCode) -> None:
        super().__init__(name, run, train, users)
        self.last_warmup_step = self.table.warmup_steps

    @property
    def objective(self) -> Objective:
        return Objective()

    def _improve_generator(self, gan: GAN, window: Window, key: Key[Array, ""]) -> tuple[GAN, Metrics]:
        table = self.table
        return seqgan_step(
            gan, window, key, rollouts=table.rollouts, centred=table.centred, reward_fn=self.users.reward
        )

    def start(self) -> GAN:
        return self._start_from_generator()

    def advance(self, state: GAN, step: int) -> tuple[GAN, Metrics]:
        if step < self.table.warmup_steps:
            state, metrics = self._discriminator_step(state, step * self.table.discriminator_steps)
        else:
            state, metrics = super().advance(state, step)
        return state, {name: value for name, value in metrics.items() if name != "critic_loss"}


def make_stage(name: str, run: Run, train: Split, users: UserCode | None = None) -> Stage:
    """Returns the stage of this name."""
    users = users or UserCode()
    if name == "seqgan":
        return SeqGANStage(name, run, train, users)
    if name in WARMUPS:
        return WarmupStage(name, run, train, users)
    if name in WARMUPS.values():
        return AdversarialStage(name, run, train, users)
    if run.design.carries(name):
        return StreamStage(name, run, train, users)
    return WindowStage(name, run, train, users)
