"""The training stages: where each starts, what one step does, and how its progress is judged."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, Key

from jaxctrl.io.digests import digest
from jaxctrl.maskgan.core import steps
from jaxctrl.maskgan.core.adapted import model_of, with_model
from jaxctrl.maskgan.core.masks import Window, blanks_within, up_to_end, with_open_ends
from jaxctrl.maskgan.core.objectives import RewardFn
from jaxctrl.maskgan.core.seq2seq import Params, inherit
from jaxctrl.maskgan.core.steps import Learner, Metrics
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.averaging import weights_in_use, with_average
from jaxctrl.maskgan.training.measures import Meter
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS, STAGES, WARMUPS
from jaxctrl.runtime import devices
from jaxctrl.runtime.process import release_freed_memory

_WARMUP_SHARE = 0.03
GENERATOR = 0
DISCRIMINATOR = 1
LANGUAGE_MODEL = 2


def cosine(rate: float, steps: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(0.0, rate, int(_WARMUP_SHARE * steps), max(steps, 1))


class Own(NamedTuple):
    """The user's optimisers for the generator, by stage, and their reward."""

    optimizers: Mapping[str, optax.GradientTransformation] = {}
    reward: RewardFn | None = None

    def optimizer(self, stage: str) -> optax.GradientTransformation | None:
        return self.optimizers.get(WARMUPS.get(stage, stage))

    def describe(self, stage: str) -> str:
        """As far as a file can know them. It is empty where the stage has none."""
        parts = []
        if optimizer := self.optimizer(stage):
            structure = jax.tree.structure(jax.eval_shape(optimizer.init, jnp.zeros(1)))
            parts.append(
                f"an optimizer whose state is of kind {hashlib.sha256(str(structure).encode()).hexdigest()[:6]}"
            )
        if self.reward and stage not in ("lm", "maskmle"):
            parts.append(f"the reward {getattr(self.reward, '__name__', type(self.reward).__name__)}")
        return " and ".join(parts)

    def digest(self, stage: str) -> str:
        """Of the reward's code, and of the optimiser's numbers, such as its learning rate."""
        reward = self.reward if stage not in ("lm", "maskmle") else None
        return digest(self.optimizer(stage), reward) if self.describe(stage) else ""


class Stage:
    """Batches and keys depend only on the seed, the stage and the step, so a resumed run repeats them."""

    def __init__(self, name: str, run: Run, train: Split, users: Own) -> None:
        self.name = name
        self.run = run
        self.train = train
        self.settings = run.settings
        self.users = users
        self.own = run.settings.table(name)
        self.steps = run.settings.all_steps(name)
        self.evaluate_every: int = getattr(run.settings, name).evaluate_every
        self.generator = run.design.in_training(name)
        self._frozen = devices.replicate(model_of(self.generator))
        self._example = window_of(np.zeros((1, run.settings.window)), True, [0])

    def fresh(self) -> Any:
        """The state before anything is inherited. Its networks hold no pretrained model."""
        return jax.jit(lambda: with_model(self._built(), None))()

    def _built(self) -> Any:
        raise NotImplementedError

    def start(self) -> Any:
        raise NotImplementedError

    def restored(self, stage: str) -> Any:
        """The latest state of a stage whose networks are those of this one."""
        return jax.device_put(self.run.folder.checkpoints(stage).load("state", jax.eval_shape(self.fresh)))

    def advance(self, state: Any, step: int) -> tuple[Any, Metrics]:
        raise NotImplementedError

    @property
    def meter(self) -> Meter:
        return Meter(self.run.design, self.run.valid)

    def model(self, state: Any) -> Model:
        return Model(self.run.design.generator(self.name), weights_in_use(getattr(state, "generator", state)))

    def validate(self, state: Any, step: int) -> dict[str, float]:
        window = self.meter.blanked("random", self.settings.validation_windows)
        return {"validation_perplexity": self.model(state).perplexity(window)}

    def is_at_chance(self, measured: dict[str, float], step: int) -> bool:
        """Whether a discriminator that rewards the generator knows nothing."""
        return False

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        """The checkpoint with the lowest rank is the stage's best. `first` was measured at step 0."""
        return (measured["validation_perplexity"],)

    def _window(
        self, table: Any, tokens: Int[Array, "rows length"], labels: Int[Array, "rows"], key: Key[Array, ""]
    ) -> Window:
        """A word that the generator may not write is kept, since it would give the real text away."""
        settings = self.settings
        mask_key, ends_key = jax.random.split(key)
        blank = jnp.ones(tokens.shape, bool)
        if hasattr(table, "mask"):
            blank = blanks_within(table.mask, mask_key, tokens, settings.blank_share, self.generator.end)
            blank = with_open_ends(ends_key, blank, settings.all_blank_share, settings.open_end_share)
        blank &= ~jnp.isin(tokens, jnp.array(self.generator.banned, int))
        return devices.split_rows(Window(tokens, blank, labels))

    def _key(self, *path: Any) -> Key[Array, ""]:
        return functools.reduce(
            jax.random.fold_in, (STAGES.index(self.name), *path), jax.random.key(self.settings.seed)
        )

    def compiled(self, step_fn: Any, cursor: int, table: Any = None) -> Any:
        """Makes `(state, index) -> (state, metrics)` from a core step, with a data cursor of its own.

        Its batches are those of the stage, or of another `table` of settings.
        """
        table = table or self.own

        @functools.partial(jax.jit, donate_argnames="state")
        def on_device(state: Any, frozen: Any, tokens: Array, labels: Array, index: int) -> Any:
            mask_key, step_key = jax.random.split(self._key(cursor, index))
            window = self._window(table, tokens, labels, mask_key)
            return devices.gather(with_model(step_fn(with_model(state, frozen), window, step_key), None))

        seed = (self.settings.seed, STAGES.index(self.name), cursor)
        shape = table.batch_size, getattr(table, "window", self.settings.window)
        program = None

        def step(state: Any, index: int) -> Any:
            nonlocal program
            arguments = state, self._frozen, *devices.replicate(self.train.batch(seed, index, *shape)), index
            if program is None:
                program = on_device.lower(*arguments).compile()
                jax.block_until_ready(state)
                release_freed_memory()
            return on_device(*arguments)

        return step

    def _clipped(self, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.settings.gradient_clip), optimizer)

    def _fresh_generator(self, optimizer: optax.GradientTransformation) -> Learner:
        params = self.generator.init(self._key(), self._example)
        ours = with_average(self._clipped(optimizer), getattr(self.own, "averaging", 0.0))
        return Learner.create(self.generator, params, self.users.optimizer(self.name) or ours)


class LikelihoodStage(Stage):
    """The language model, and MaskMLE."""

    def __init__(self, name: str, run: Run, train: Split, users: Own) -> None:
        super().__init__(name, run, train, users)
        self._step = self.compiled(self._likelihood_step, GENERATOR)

    def _likelihood_step(self, learner: Learner, window: Window, key: Key[Array, ""]) -> tuple[Learner, Metrics]:
        return steps.likelihood_step(
            learner, window.with_complement() if getattr(self.own, "complement", False) else window, key
        )

    def _built(self) -> Learner:
        rate = cosine(self.own.learning_rate, self.steps) if self.own.schedule == "cosine" else self.own.learning_rate
        matrices = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
        optimizer = optax.adamw(rate, weight_decay=self.own.weight_decay, mask=matrices)
        return self._fresh_generator(optimizer)

    def start(self) -> Learner:
        fresh = self.fresh()
        if self.name == "lm":
            params = fresh.params if self.settings.model else self._with_frequencies(fresh.params)
        else:
            params = inherit(fresh.params, self.run.model(PREDECESSORS[self.name]).params)
        return Learner.create(fresh.network, params, fresh.optimizer)

    def _with_frequencies(self, params: Params) -> Params:
        """Starting from the words' frequencies saves the steps that would only learn them."""
        tokens = self.train.tokens[np.asarray(up_to_end(self.train.tokens, self.generator.end))]
        counts = np.bincount(tokens, minlength=self.generator.sizes.vocab_size) + 1
        return {"params": params["params"] | {"word_bias": jnp.asarray(np.log(counts / counts.sum()), jnp.float32)}}

    def advance(self, state: Learner, step: int) -> tuple[Learner, Metrics]:
        return self._step(state, step)

    def validate(self, state: Learner, step: int) -> dict[str, float]:
        if self.name != "lm":
            return super().validate(state, step)
        most_tokens = self.settings.validation_windows * self.settings.window
        return {"validation_perplexity": self.meter.text_perplexity(self.model(state), most_tokens)}
