"""The two ways to train. Batches and keys depend only on the seed and the step, so a resumed run repeats them."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax

from jaxctrl.core.decoding.loop import Prompts
from jaxctrl.core.finetuning import likelihood, ppo
from jaxctrl.core.finetuning.likelihood import Learning, Metrics, Texts
from jaxctrl.core.lm.adapters import Adapter, new_adapter, with_adapter
from jaxctrl.errors import require
from jaxctrl.finetuning.rewards import Finished, Reward
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support import devices
from jaxctrl.support.labelled import Labelled
from jaxctrl.support.tables import simple_name

logger = logging.getLogger(__name__)

_WARMUP_STEPS, _LARGEST_GRADIENT = 10, 1.0
_HELD_OUT_ONE_IN = 20


class Course:
    """`identity` is what decides a run beside its settings, and `codes` what precedes each label's texts."""

    name: str
    default_rate: float
    identity: Any

    def __init__(self, pretrained: Pretrained, settings: Mapping[str, Any]) -> None:
        self.pretrained, self.settings, self.codes = pretrained, settings, dict[str, str]()
        self.mesh = devices.mesh_of(pretrained.model)
        self.model = devices.replicate(pretrained.model, self.mesh)
        rate = settings["learning_rate"] or self.default_rate
        schedule = optax.linear_schedule(rate / _WARMUP_STEPS, rate, _WARMUP_STEPS)
        self.optimizer = optax.chain(optax.clip_by_global_norm(_LARGEST_GRADIENT), optax.adam(schedule))

    def fresh(self) -> Any:
        raise NotImplementedError

    def advance(self, state: Any, step: int) -> tuple[Any, Metrics]:
        raise NotImplementedError

    def adapter(self, state: Any) -> Adapter:
        raise NotImplementedError

    def validate(self, state: Any) -> dict[str, float]:
        return {}

    def _new_adapter(self) -> Adapter:
        return new_adapter(self.pretrained.model, jax.random.key(self.settings["seed"]), self.settings["rank"])

    def _batch(self, count: int, step: int) -> np.ndarray:
        """The indices of this step's batch, in an endless series of shuffled epochs."""
        size = self.settings["batch_size"]
        epochs, places = np.divmod(step * size + np.arange(size), count)
        orders = {
            epoch: np.random.default_rng([self.settings["seed"], epoch]).permutation(count) for epoch in set(epochs)
        }
        return np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])

    def _require_context(self, positions: int) -> None:
        context = self.pretrained.model.context
        require(positions <= context, f"{positions} tokens do not fit the context of {context}. Lower the length.")


class ByLikelihood(Course):
    """As CTRL learns: each text follows the code of its label."""

    name, default_rate = "likelihood", 2e-3

    def __init__(self, pretrained: Pretrained, settings: Mapping[str, Any], table: Labelled) -> None:
        super().__init__(pretrained, settings)
        labels, only = sorted(set(table.labels)), settings["only"] and simple_name(settings["only"])
        require(only is None or only in labels, f"No text has the label {only!r}. Choose from: {', '.join(labels)}.")
        self.codes = {} if only else {label: f"{label.replace('_', ' ')}:\n" for label in labels}
        rows = [
            (self.codes.get(label, ""), text) for text, label, _ in zip(*table, strict=True) if only in (None, label)
        ]
        self.identity, texts = rows, self._encoded(rows)
        is_held_out = (
            np.arange(1, len(rows) + 1) % max(_HELD_OUT_ONE_IN, len(rows) // (2 * settings["batch_size"])) == 0
        )
        self.training, self.held_out = (Texts(*(part[own] for part in texts)) for own in (~is_held_out, is_held_out))

    def _encoded(self, rows: Sequence[tuple[str, str]]) -> Any:
        """Only the text is learnt, and not its end: the adapter should change what is said, not how long it goes on."""
        pretrained, length = self.pretrained, self.settings["length"]
        openings = {code: pretrained.encode(code) for code, _ in rows}
        texts = [pretrained.tokenize(text, split_special_tokens=True) for _, text in rows]
        if cut := sum(len(text) > length for text in texts):
            logger.warning("%d of the %d texts are cut to the length of %d tokens.", cut, len(texts), length)
        positions = max(map(len, openings.values())) + min(max(map(len, texts)), length)
        self._require_context(positions)
        tokens, counted = (
            np.zeros((len(rows), max(positions, 2)), np.int32),
            np.zeros((len(rows), max(positions, 2)), bool),
        )
        for row, ((code, _), text) in enumerate(zip(rows, texts, strict=True)):
            whole = openings[code] + text[:length]
            tokens[row, : len(whole)], counted[row, max(len(openings[code]), 1) : len(whole)] = whole, True
        return tokens, counted

    def fresh(self) -> Learning:
        adapter = self._new_adapter()
        return Learning(adapter, self.optimizer.init(adapter))

    def advance(self, state: Learning, step: int) -> tuple[Learning, Metrics]:
        return self._step(
            self.model, state, self._taken(self.training, self._batch(np.shape(self.training.tokens)[0], step))
        )

    def adapter(self, state: Learning) -> Adapter:
        return state.adapter

    def validate(self, state: Learning) -> dict[str, float]:
        count, size, total = np.shape(self.held_out.tokens)[0], self.settings["batch_size"], 0.0
        padded = Texts(*(np.pad(part, ((0, -count % size), (0, 0))) for part in self.held_out))
        for start in range(0, count, size):
            total += float(
                self._surprise(self.model, state.adapter, self._taken(padded, np.arange(start, start + size)))
            )
        return {"validation_loss": total / int(np.sum(self.held_out.counted))} if total else {}

    def _taken(self, texts: Any, rows: np.ndarray) -> Texts:
        return devices.replicate(Texts(*(part[rows] for part in texts)), self.mesh)

    @functools.cached_property
    def _step(self) -> Any:
        def step(model: Any, state: Learning, texts: Texts) -> Any:
            stepped = likelihood.likelihood_step(model, self.optimizer, state, devices.split_rows(texts, self.mesh))
            return devices.gather(stepped, self.mesh)

        return jax.jit(step, donate_argnames="state")

    @functools.cached_property
    def _surprise(self) -> Any:
        def surprise(model: Any, adapter: Adapter, texts: Texts) -> Any:
            total = likelihood.surprise(with_adapter(model, adapter), devices.split_rows(texts, self.mesh))
            return devices.gather(total, self.mesh)

        return jax.jit(surprise)


class ByReward(Course):
    """As GPT2-FT-RL learns."""

    name, default_rate = "ppo", 5e-4

    def __init__(self, pretrained: Pretrained, settings: Mapping[str, Any], prompts: list[str], reward: Reward) -> None:
        super().__init__(pretrained, settings)
        self.texts, self.reward, self.identity = prompts, reward, [prompts, reward.identity]
        encoded = [pretrained.encode(prompt) for prompt in prompts]
        require(all(encoded), f"{pretrained.name} has no start token, so it needs prompts. Give a file of them.")
        self.prompts = jax.device_get(Prompts.pad(encoded, multiple=1))
        self._require_context(self.prompts.tokens.shape[1] + settings["length"])

    def fresh(self) -> ppo.PPOState:
        width = self.pretrained.model.width
        return ppo.PPOState.create(self._new_adapter(), width, self.optimizer, self.settings["kl_penalty"])

    def advance(self, state: ppo.PPOState, step: int) -> tuple[ppo.PPOState, Metrics]:
        rows = self._batch(len(self.texts), step)
        prompts = Prompts(*(part[rows] for part in self.prompts))
        episodes = self._roll_out(self.model, self.adapter(state), devices.replicate(prompts, self.mesh), step)
        tokens = np.asarray(episodes.tokens)
        lengths: Any = np.sum(np.asarray(episodes.counted) & ~np.isin(tokens, self.pretrained.end_tokens), 1, np.int32)
        written = (self.pretrained.decode(own[:length].tolist()) for own, length in zip(tokens, lengths, strict=True))
        texts = [self.texts[row] + text for row, text in zip(rows, written, strict=True)]
        scores = np.asarray(self.reward.rate(Finished(texts, (prompts, tokens, lengths))), np.float32)
        return self._step(self.model, state, episodes, devices.replicate(scores, self.mesh))

    def adapter(self, state: ppo.PPOState) -> Adapter:
        return state.policy.adapter

    @functools.cached_property
    def _roll_out(self) -> Any:
        settings, ends = self.settings, self.pretrained.end_tokens

        def roll_out(model: Any, adapter: Adapter, prompts: Prompts, step: int) -> ppo.Episodes:
            keys = jax.random.split(jax.random.fold_in(jax.random.key(~settings["seed"]), step), len(prompts.tokens))
            rows = devices.split_rows((prompts, keys), self.mesh)
            episodes = ppo.roll_out(model, adapter, *rows, settings["temperature"], ends, settings["length"])
            return devices.gather(episodes, self.mesh)

        return jax.jit(roll_out)

    @functools.cached_property
    def _step(self) -> Any:
        constants = [self.settings[name] for name in ("temperature", "kl_target", "epochs")]

        def step(model: Any, state: ppo.PPOState, episodes: ppo.Episodes, scores: Any) -> Any:
            rows = devices.split_rows((episodes, scores), self.mesh)
            return devices.gather(ppo.ppo_step(model, self.optimizer, state, *rows, *constants), self.mesh)

        return jax.jit(step, donate_argnames="state")
