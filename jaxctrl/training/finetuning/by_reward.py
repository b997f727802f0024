"""Training an adapter by PPO, as GPT2-FT-RL learns."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.decoding.state import Prompts
from jaxctrl.core.finetuning import ppo
from jaxctrl.core.finetuning.likelihood import Metrics
from jaxctrl.core.lm.adapters import Adapter, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.engine.api import generate
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.presets import UNSHAPED
from jaxctrl.runtime import devices
from jaxctrl.settings import LARGEST_INT, Values
from jaxctrl.training.finetuning.recipes import AdapterRecipe
from jaxctrl.training.finetuning.rewards import Finished, Reward
from jaxctrl.training.finetuning.settings import FinetuneSettings

_LENGTH = 24
_MOST_STEPS_WITHOUT_SIGNAL = 20


class ByReward(AdapterRecipe[ppo.PPOState]):
    """Writes episodes after the prompts, and learns from their reward."""

    name = "ppo"
    default_rate = 5e-4

    def __init__(
        self, pretrained: Pretrained, settings: FinetuneSettings, out: Path, prompts: list[str], reward: Reward
    ) -> None:
        super().__init__(pretrained, settings, out)
        self.texts = prompts
        self.reward = reward
        self.length = settings.length or _LENGTH
        self.data = [prompts, reward.data]
        self.scorer = reward.scorer
        encoded = [pretrained.encode(prompt) for prompt in prompts]
        require(all(encoded), f"{pretrained.name} has no start token, so it needs prompts. Give a file of them.")
        self.prompts = jax.device_get(Prompts.pad(encoded, multiple=1))
        self.require_context(self.prompts.tokens.shape[1] + self.length)

    def fresh(self, adapter: Adapter) -> ppo.PPOState:
        return ppo.PPOState.create(adapter, self.pretrained.model.width, self.optimizer, self.settings.kl_penalty)

    def adapter(self, state: ppo.PPOState) -> Adapter:
        return state.policy.adapter

    def advance(self, state: ppo.PPOState, step: int) -> tuple[ppo.PPOState, Metrics]:
        rows = self.batch(len(self.texts), step)
        prompts = Prompts(*(part[rows] for part in self.prompts))
        tokens = self._roll_out(state, rows, step)
        is_end = np.isin(tokens, self.pretrained.end_tokens)
        counted = is_end.cumsum(axis=1) == is_end
        lengths = np.asarray(np.sum(counted & ~is_end, axis=1), np.int32)

        written = [self.pretrained.decode(row[:length].tolist()) for row, length in zip(tokens, lengths, strict=True)]
        texts = [self.texts[row] + text for row, text in zip(rows, written, strict=True)]
        scores = np.asarray(self.reward.rate(Finished(texts, prompts, tokens, lengths)), np.float32)
        episodes = ppo.Episodes._make((prompts, tokens, counted))
        return self._step(self.model, state, *devices.replicate((episodes, scores), self.mesh))

    def has_learnt(self, state: ppo.PPOState, step: int) -> bool:
        has_varied = float(state.reward_spread) > 0
        require(
            has_varied or step < min(self.steps, _MOST_STEPS_WITHOUT_SIGNAL),
            f"The reward was {float(state.reward_mean):g} for all of {step * self.settings.batch_size} texts, "
            "so there is nothing to learn from, and no adapter is saved. Choose a reward that the model sometimes "
            "earns: commoner words, prompts that lead to them, or a longer --length.",
        )
        return has_varied

    def _roll_out(self, state: ppo.PPOState, rows: np.ndarray, step: int) -> Int[np.ndarray, "rows length"]:
        """Writes every episode to the whole length. What follows an end token does not count."""
        options: Values = UNSHAPED | {
            "model": dataclasses.replace(
                self.pretrained, model=with_adapter(self.pretrained.model, self.adapter(state))
            ),
            "method": PlainKind.name,
            "seed": int(np.random.default_rng([self.settings.seed, step, 1]).integers(LARGEST_INT)),
            "temperature": self.settings.temperature,
            "length": self.length,
            "stop_at_end": False,
        }
        samples = generate([self.texts[row] for row in rows], **options)
        require(
            not any(sample.failed for sample in samples), f"Training diverged by step {step}. Lower the learning rate."
        )
        return np.array([sample.token_ids for sample in samples], np.int32)

    @functools.cached_property
    def _step(self) -> Callable[..., tuple[ppo.PPOState, Metrics]]:
        settings = self.settings

        def step(
            model: LanguageModel, state: ppo.PPOState, episodes: ppo.Episodes, scores: Float[Array, "rows"]
        ) -> tuple[ppo.PPOState, Metrics]:
            episodes, scores = devices.split_rows((episodes, scores), self.mesh)
            result = ppo.ppo_step(
                model,
                self.optimizer,
                state,
                episodes,
                scores,
                settings.temperature,
                settings.kl_target,
                settings.epochs,
            )
            return devices.gather(result, self.mesh)

        return jax.jit(step, donate_argnames="state")
