"""The training stages: where each starts, what one step does, and how its progress is judged."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, Key

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.io.digests import digest
from jaxctrl.maskgan.core.adapted import model_of, with_model
from jaxctrl.maskgan.core.masks import Window, blanks_within, with_open_ends
from jaxctrl.maskgan.core.objectives import RewardFn
from jaxctrl.maskgan.core.steps import Learner, Metrics
from jaxctrl.maskgan.data.corpus import Batch, Split
from jaxctrl.maskgan.training.averaging import weights_in_use, with_average
from jaxctrl.maskgan.training.measures import Meter
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import STAGES, WARMUPS, Likelihood
from jaxctrl.runtime import devices
from jaxctrl.runtime.process import release_freed_memory
from jaxctrl.settings import Checked

_WARMUP_SHARE = 0.03
GENERATOR = 0
DISCRIMINATOR = 1
LANGUAGE_MODEL = 2


State = TypeVar("State")
Carried = TypeVar("Carried")
Measured = TypeVar("Measured")


def cosine(rate: float, steps: int) -> optax.Schedule:
    """Returns a rate that rises briefly, and then falls to 0."""
    return optax.warmup_cosine_decay_schedule(0.0, rate, int(_WARMUP_SHARE * steps), max(steps, 1))


class UserCode(NamedTuple):
    """The user's optimisers for the generator, by stage, and their reward."""

    optimizers: Mapping[str, optax.GradientTransformation] = {}
    reward: RewardFn | None = None

    def optimizer(self, stage: str) -> optax.GradientTransformation | None:
        """Returns the user's optimiser for a stage, if there is one."""
        return self.optimizers.get(WARMUPS.get(stage, stage))

    def describe(self, stage: str) -> str:
        """Describes a stage's objects, as far as a file can know them. It is empty where there are none."""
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
        """Hashes the reward's code, and the optimiser's numbers, such as its learning rate."""
        reward = self.reward if stage not in ("lm", "maskmle") else None
        return digest(self.optimizer(stage), reward) if self.describe(stage) else ""


class Stage(Generic[State]):
    """One stage. Its batches and keys depend only on the seed and the step, so a resumed run repeats them."""

    def __init__(self, name: str, run: Run, train: Split, users: UserCode) -> None:
        self.name = name
        self.run = run
        self.train = train
        self.settings = run.settings
        self.users = users
        self.table = run.settings.table(name)
        self.steps = run.settings.all_steps(name)
        self.evaluate_every: int = getattr(run.settings, name).evaluate_every
        self.generator = run.design.in_training(name)
        self._frozen = devices.replicate(model_of(self.generator))
        self._example = window_of(np.zeros((1, run.settings.window)), True, [0])

    def fresh(self) -> State:
        """Returns the state before anything is inherited. Its networks hold no pretrained model."""
        return jax.jit(lambda: with_model(self._built(), None))()

    def _built(self) -> State:
        raise NotImplementedError

    def start(self) -> State:
        """Returns the first state, with what it inherits."""
        raise NotImplementedError

    def restored(self, stage: str) -> State:
        """Returns the latest state of a stage whose networks are those of this one."""
        return jax.device_put(self.run.folder.checkpoints(stage).load("state", jax.eval_shape(self.fresh)))

    def advance(self, state: State, step: int) -> tuple[State, Metrics]:
        """Takes one step."""
        raise NotImplementedError

    @property
    def meter(self) -> Meter:
        """Measures on the validation text."""
        return Meter(self.run.design, self.run.valid)

    def model(self, state: State) -> Model:
        """Returns a state's generator, as it is used."""
        return Model(self.run.design.generator(self.name), weights_in_use(self.learner(state)))

    def learner(self, state: State) -> Learner:
        """Returns a state's generator, as it is trained."""
        raise NotImplementedError

    def validate(self, state: State, step: int) -> dict[str, float]:
        """Measures a state on the validation text."""
        window = self.meter.blanked("random", self.settings.validation_windows)
        return {"validation_perplexity": self.model(state).perplexity(window)}

    def is_at_chance(self, measured: dict[str, float], step: int) -> bool:
        """Tells whether a discriminator that rewards the generator knows nothing."""
        return False

    def rank(self, measured: dict[str, float], first: dict[str, float]) -> tuple[float, ...]:
        """Ranks a checkpoint: the lowest is the stage's best. `first` was measured at step 0."""
        return (measured["validation_perplexity"],)

    def _batch(self, seed: tuple[int, ...], index: int, rows: int, length: int) -> Batch:
        return self.train.batch(seed, index, rows, length)

    def _window(
        self, table: Checked, tokens: Int[Array, "rows length"], labels: Int[Array, "rows"], key: Key[Array, ""]
    ) -> Window:
        """Blanks a batch. A word that the generator may not write is kept, since it would give the text away."""
        settings = self.settings
        mask_key, ends_key = jax.random.split(key)
        blank = jnp.ones(tokens.shape, bool)
        if hasattr(table, "mask"):
            blank = blanks_within(table.mask, mask_key, tokens, settings.blank_share, self.generator.end)
            blank = with_open_ends(ends_key, blank, settings.all_blank_share, settings.open_end_share)
        blank &= ~jnp.isin(tokens, jnp.array(self.generator.banned, int))
        return devices.split_rows(Window(tokens, blank, labels))

    def _key(self, *path: int) -> Key[Array, ""]:
        return functools.reduce(
            jax.random.fold_in, (STAGES.index(self.name), *path), jax.random.key(self.settings.seed)
        )

    def compiled(
        self,
        step_fn: Callable[[Carried, Window, Key[Array, ""]], tuple[Carried, Measured]],
        cursor: int,
        table: Likelihood | None = None,
    ) -> Callable[[Carried, int], tuple[Carried, Measured]]:
        """Makes `(state, index) -> (state, metrics)` from a core step, with a data cursor of its own.

        Its batches are those of the stage, or of another `table` of settings.
        """
        table = table or self.table

        @functools.partial(jax.jit, donate_argnames="state")
        def on_device(
            state: Carried, frozen: LanguageModel | None, tokens: Array, labels: Array, index: int
        ) -> tuple[Carried, Measured]:
            mask_key, step_key = jax.random.split(self._key(cursor, index))
            window = self._window(table, tokens, labels, mask_key)
            return devices.gather(with_model(step_fn(with_model(state, frozen), window, step_key), None))

        seed: tuple[int, ...] = (self.settings.seed, STAGES.index(self.name), cursor)
        shape: tuple[int, int] = table.batch_size, getattr(table, "window", self.settings.window)
        program = None

        def step(state: Carried, index: int) -> tuple[Carried, Measured]:
            nonlocal program
            arguments = state, self._frozen, *devices.replicate(self._batch(seed, index, *shape)), index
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
        ours = with_average(self._clipped(optimizer), getattr(self.table, "averaging", 0.0))
        return Learner.create(self.generator, params, self.users.optimizer(self.name) or ours)
