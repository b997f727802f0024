"""A run folder, opened."""

import functools
from pathlib import Path

import jax

from jaxctrl.errors import require
from jaxctrl.maskgan.data.corpus import Split
from jaxctrl.maskgan.training.model import Model, generator_of
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.settings import STAGES, RunSettings


class Run:
    def __init__(self, path: str | Path) -> None:
        self.folder = RunFolder(Path(path))
        manifest = self.folder.read_manifest()
        self.settings, self.vocabulary = RunSettings().overridden(manifest.settings), manifest.vocabulary
        self.layout, self.corpus_digest = manifest.corpus.layout, manifest.corpus.digest

    @functools.cached_property
    def valid(self) -> Split:
        return Split(*self.folder.read_validation())

    @functools.cached_property
    def language_model(self) -> Model:
        """Judges the samples of every stage."""
        return self.model("lm")

    def begun_stages(self) -> list[str]:
        return [stage for stage in STAGES if self.folder.checkpoints(stage).latest() is not None]

    def model(self, stage: str) -> Model:
        """The best generator of a stage."""
        begun = self.begun_stages()
        remedy = f"It has: {', '.join(begun)}." if begun else "Run the training command again."
        require(stage in begun, f"{self.folder.path} has no stage {stage!r}. {remedy}")
        params = self.folder.checkpoints(stage).load("best")
        return Model(generator_of(stage, self.settings, self.vocabulary), jax.device_put(params))
