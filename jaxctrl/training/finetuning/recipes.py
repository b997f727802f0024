"""What the two ways to train an adapter share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxctrl.core.lm.adapters import Adapter, new_adapter
from jaxctrl.errors import require
from jaxctrl.models.peft_files import write_adapter
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.loop import Recipe

_WARMUP_STEPS = 10
_LARGEST_GRADIENT = 1.0


class AdapterRecipe(Recipe):
    """It writes the adapter into `out` at each checkpoint, if it has learnt something.

    Attributes:
        data: What decides a run beside its settings.
        scorer: A hash of the content of a classifier or a function that gives the reward.
        codes: The text that precedes each label's texts.
    """

    default_rate: float
    data: Any
    scorer: str | None = None

    def __init__(self, pretrained: Pretrained, settings: Mapping[str, Any], out: Path) -> None:
        self.pretrained = pretrained
        self.settings = settings
        self.out = out
        self.codes: dict[str, str] = {}
        self.steps = settings["steps"]
        self.checkpoint_every = settings["save_every"]
        self.mesh = devices.mesh_of(pretrained.model)
        self.model = devices.replicate(pretrained.for_gradients, self.mesh)
        rate = settings["learning_rate"] or self.default_rate
        schedule = optax.linear_schedule(rate / _WARMUP_STEPS, rate, _WARMUP_STEPS)
        self.optimizer = optax.chain(optax.clip_by_global_norm(_LARGEST_GRADIENT), optax.adam(schedule))

    def fresh(self, adapter: Adapter) -> Any:
        raise NotImplementedError

    def adapter(self, state: Any) -> Adapter:
        raise NotImplementedError

    def has_learnt(self, state: Any, step: int) -> bool:
        """It refuses to go on where there is no more hope of that."""
        raise NotImplementedError

    def start(self) -> Any:
        adapter = new_adapter(self.pretrained.model, jax.random.key(self.settings["seed"]), self.settings["rank"])
        return devices.replicate(self.fresh(adapter), self.mesh)

    def restore(self, checkpoints: Checkpoints) -> Any:
        return devices.placed(checkpoints.load("state", self.start()), self.mesh)

    def saved_beside(
        self, state: Any, step: int, trained: dict[str, float], measured: dict[str, float]
    ) -> dict[str, Any]:
        name = self.pretrained.name
        if self.has_learnt(state, step) and devices.is_leader():
            write_adapter(
                self.out, self.adapter(state), self.model, str(Path(name).absolute()) if Path(name).is_dir() else name
            )
        return {"means": trained | measured}

    def batch(self, count: int, step: int) -> np.ndarray:
        """The indices of this step's batch, in an endless series of shuffled epochs."""
        size = self.settings["batch_size"]
        seed = self.settings["seed"]
        epochs, places = np.divmod(step * size + np.arange(size), count)
        orders = {epoch: np.random.default_rng([seed, epoch]).permutation(count) for epoch in set(epochs)}
        return np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])

    def require_context(self, positions: int) -> None:
        context = self.pretrained.model.context
        require(positions <= context, f"{positions} tokens do not fit the context of {context}. Lower the length.")
