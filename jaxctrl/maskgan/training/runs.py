"""A run folder, opened."""

import functools
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.model import Judge, Model
from jaxctrl.maskgan.training.networks import Design
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.settings import STAGES, RunSettings

_JUDGED_IN = {"lm": (), "maskmle": ("ratio", "warmup")}


class Run:
    """A run's settings, vocabulary and checkpoints."""

    def __init__(self, path: str | Path) -> None:
        self.folder = RunFolder(Path(path))
        self.manifest = manifest = self.folder.read_manifest()
        self.settings = RunSettings().overridden(manifest.settings)
        self.vocabulary = manifest.vocabulary
        self.design = Design(self.settings, self.vocabulary, manifest.corpus.layout)

    @functools.cached_property
    def valid(self) -> Split:
        """The validation text."""
        return Split(*self.folder.read_arrays("validation", "tokens", "labels"))

    @functools.cached_property
    def label_bias(self) -> Float[np.ndarray, "labels vocab"] | None:
        """What favours the words that tell each label, if the settings ask for it."""
        if not (self.settings.label_strength and self.vocabulary.labels):
            return None
        return self.settings.label_strength * self.folder.read_arrays("labels", "evidence")[0]

    @functools.cached_property
    def language_model(self) -> Model:
        """The one that judges the samples of every stage."""
        return self.model("lm")

    def begun_stages(self) -> list[str]:
        """Returns the stages that have a checkpoint, if only of their start."""
        return [stage for stage in STAGES if self.folder.checkpoints(stage).latest() is not None]

    def trained_stages(self) -> list[str]:
        """Returns the stages that have a checkpoint past their start, or that were given no steps."""
        begun = self.begun_stages()
        return [
            stage for stage in begun if self.folder.checkpoints(stage).latest() or not self.settings.all_steps(stage)
        ]

    def model(self, stage: str) -> Model:
        """Returns the best generator of a stage."""
        trained = self.trained_stages()
        require(
            stage in trained or stage not in self.begun_stages(),
            f"{self.folder.path} was stopped before the first evaluation of {stage}, so that stage has learnt nothing. "
            "Run the training command again.",
        )
        remedy = f"It has: {', '.join(trained)}." if trained else "Run the training command again."
        require(stage in trained, f"{self.folder.path} has no stage {stage!r}. {remedy}")
        params = self.folder.checkpoints(stage).load("best")
        return Model(self.design.generator(stage), jax.device_put(params), self.label_bias)

    def judge(self, stage: str) -> Judge | None:
        """Returns the latest discriminator that learnt against a stage's generator. Of MaskMLE's two, the ratio."""
        own = next((name for name in _JUDGED_IN.get(stage, [stage]) if name in self.trained_stages()), None)
        if own is None:
            return None
        params = self.folder.checkpoints(own).load("state")["discriminator"]["params"]
        return self.design.judge(own, jax.device_put(params))
