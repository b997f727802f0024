"""What the two ways to train an adapter share."""

from pathlib import Path

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from jaxctrl.core.lm.adapters import Adapter, new_adapter
from jaxctrl.errors import require
from jaxctrl.io.sources import from_anywhere
from jaxctrl.models.peft_files import write_adapter
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.finetuning.settings import FinetuneSettings
from jaxctrl.training.loop import Recipe, State

_WARMUP_STEPS = 10
_LARGEST_GRADIENT = 1.0


class AdapterRecipe(Recipe[State]):
    """Trains an adapter, and writes it into `out` at each checkpoint if it has learnt something.

    Attributes:
        data: What decides a run beside its settings.
        scorer: A hash of the content of a classifier or a function that gives the reward.
        codes: The text that precedes each label's texts.
    """

    default_rate: float
    data: object
    scorer: str | None = None

    def __init__(self, pretrained: Pretrained, settings: FinetuneSettings, out: Path) -> None:
        self.pretrained = pretrained
        self.settings = settings
        self.out = out
        self.codes: dict[str, str] = {}
        self.steps = settings.steps
        self.checkpoint_every = settings.save_every
        self.mesh = devices.mesh_of(pretrained.model)
        self.model = devices.replicate(pretrained.for_gradients, self.mesh)
        rate = settings.learning_rate or self.default_rate
        schedule = optax.linear_schedule(rate / _WARMUP_STEPS, rate, _WARMUP_STEPS)
        self.optimizer = optax.chain(optax.clip_by_global_norm(_LARGEST_GRADIENT), optax.adam(schedule))

    def fresh(self, adapter: Adapter) -> State:
        """Returns the first state for a new adapter."""
        raise NotImplementedError

    def adapter(self, state: State) -> Adapter:
        """Returns the adapter in a state."""
        raise NotImplementedError

    def has_learnt(self, state: State, step: int) -> bool:
        """Tells whether the adapter is worth saving, and refuses to go on where there is no hope."""
        raise NotImplementedError

    def start(self) -> State:
        adapter = new_adapter(self.pretrained.model, jax.random.key(self.settings.seed), self.settings.rank)
        return devices.replicate(self.fresh(adapter), self.mesh)

    def restore(self, checkpoints: Checkpoints) -> State:
        return devices.placed(checkpoints.load("state", self.start()), self.mesh)

    def saved_beside(
        self, state: State, step: int, trained: dict[str, float], measured: dict[str, float]
    ) -> dict[str, PyTree]:

        if self.has_learnt(state, step) and devices.is_leader():
            write_adapter(self.out, self.adapter(state), self.model, from_anywhere(self.pretrained.name))
        return {"means": trained | measured}

    def batch(self, count: int, step: int) -> np.ndarray:
        """Returns the indices of a step's batch, in an endless series of shuffled epochs."""
        size = self.settings.batch_size
        seed = self.settings.seed
        epochs, places = np.divmod(step * size + np.arange(size), count)
        orders = {epoch: np.random.default_rng([seed, epoch]).permutation(count) for epoch in set(epochs)}
        return np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])

    def require_context(self, positions: int) -> None:
        """Refuses texts that do not fit the model's context."""
        context = self.pretrained.model.context
        require(positions <= context, f"{positions} tokens do not fit the context of {context}. Lower the length.")
