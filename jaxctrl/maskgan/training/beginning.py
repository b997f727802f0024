"""Making a run's folder ready: a new one, one that goes on, or one that starts from another's stage."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxctrl.errors import require
from jaxctrl.io.atomic import PARTIAL
from jaxctrl.io.sources import exists
from jaxctrl.maskgan.data.corpus import Corpus
from jaxctrl.maskgan.training.run_folder import Manifest, RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS, STAGES, WARMUPS, RunSettings
from jaxctrl.maskgan.training.stages import Own
from jaxctrl.version import __version__

_OF_THE_WEIGHTS = (
    "unit",
    "layout",
    "vocab_size",
    "window",
    "width",
    "layers",
    "generator",
    "attention",
    "model",
    "rank",
)
_UNUSED_IN_WARMUP = (
    "steps", "evaluate_every", "learning_rate", "discriminator_steps", "diversity_floor", "baseline", "advantage_clip",
    "average_decay", "patience",
)  # fmt: skip
_REMEDY = "Repeat the command that made it, or choose another --out, and keep its finished stages with --from."


class Origin(NamedTuple):
    """Another run, and those of its stages that are taken over."""

    run: Run
    stages: list[str]

    @classmethod
    def parse(cls, spec: str | Path, folder: RunFolder) -> Self:
        """Reads `RUN[:STAGE]`. Once the stages are copied, the other run is no longer needed."""
        path, _, stage = (
            (spec, "", "maskmle") if exists(str(spec)) or ":" not in str(spec) else str(spec).rpartition(":")
        )
        require(stage in STAGES, f"Unknown stage {stage!r}. Choose from: {', '.join(STAGES)}.")
        stages = [stage]
        while stages[0] in PREDECESSORS:
            stages.insert(0, PREDECESSORS[stages[0]])
        if folder.is_begun() and folder.checkpoints(stage).latest() is not None:
            return cls(Run(folder.path), stages)
        run = Run(path)
        require(
            is_finished(run.folder, run.settings, stage),
            f"{path} has not finished {stage}. Train it, or name an earlier stage.",
        )
        return cls(run, stages)

    def settings(self) -> dict[str, Any]:
        values = self.run.settings.model_dump()
        gans = [WARMUPS[stage] for stage in self.stages if stage in WARMUPS]
        return {
            name: values[name] for name in (*_OF_THE_WEIGHTS, "seed", *self.stages, *gans, *["markers"] * len(gans))
        }


def is_finished(folder: RunFolder, settings: RunSettings, stage: str) -> bool:
    return folder.checkpoints(stage).latest() == settings.all_steps(stage)


class Beginning(NamedTuple):
    """`stages` are those to train now."""

    folder: RunFolder
    settings: RunSettings
    preset: str | None
    data: Corpus
    source: str
    stages: Sequence[str]
    users: Own
    origin: Origin | None

    def check(self) -> None:
        """Refuses whatever would make a stored checkpoint untrue to the run's settings."""
        if self.origin and self.origin.run.folder.path != self.folder.path:
            self._require_fit(self.origin.run, self.origin.stages, _OF_THE_WEIGHTS, "Leave those out of this run's.")
        if self.folder.has_checkpoints():
            run = Run(self.folder.path)
            self._require_fit(run, run.begun_stages(), set(RunSettings.model_fields) - {"label_strength"}, _REMEDY)

    def prepare(self) -> None:
        """Call it with the lock held."""
        self.check()
        folder = self.folder
        data = self.data
        before = folder.read_manifest() if folder.has_checkpoints() else None
        own, own_code = (dict(before.own), dict(before.own_code)) if before else ({}, {})
        for stage in self.origin.stages if self.origin else ():
            theirs = self.origin.run.manifest  # type: ignore[union-attr]
            own[stage] = theirs.own.get(stage, "")
            own_code[stage] = theirs.own_code.get(stage, "")
        for stage in self.stages:
            if folder.checkpoints(stage).latest() is None and not (self.origin and stage in self.origin.stages):
                own[stage] = self.users.describe(stage)
                own_code[stage] = self.users.digest(stage)
        folder.write_manifest(
            {
                "version": __version__,
                "preset": self.preset,
                "own": {stage: text for stage, text in own.items() if text},
                "own_code": {stage: code for stage, code in own_code.items() if code},
                "settings": self.settings.model_dump(),
                "corpus": {"name": Path(self.source).name, "layout": data.layout, "digest": data.digest()},
                "vocabulary": dataclasses.asdict(data.vocabulary),
            }
        )
        folder.write_arrays("validation", **data.valid._asdict())
        if labels := len(data.vocabulary.labels):
            folder.write_arrays("labels", evidence=data.train.label_evidence(len(data.vocabulary.tokens), labels))
        if self.origin:
            self._copy(self.origin)

    def _copy(self, origin: Origin) -> None:
        for stage in origin.stages:
            theirs = origin.run.folder.checkpoints(stage)
            ours = self.folder.checkpoints(stage)
            if ours.latest() is None:
                records = [record for record in origin.run.folder.read_metrics() if record["stage"] == stage]
                self.folder.write_metrics(self.folder.read_metrics() + records)
                step = str(theirs.latest())
                Path(shutil.copytree(theirs.folder / step, ours.folder / (step + PARTIAL))).rename(ours.folder / step)

    def _require_fit(self, run: Run, begun: Sequence[str], fixed: Any, remedy: str) -> None:
        path = run.folder.path
        clashes = [
            f"{name} = {old!r}, not {new!r}"
            for name, (old, new) in run.settings.differences(self.settings).items()
            if (not _may_change(name, old, new, begun) if "." in name else name in fixed)
        ]
        require(not clashes, f"{path} was made with other settings ({'; '.join(clashes[:3])}). {remedy}")
        is_same_text = run.manifest.corpus.digest == self.data.digest()
        require(
            is_same_text, f"{path} was made from another corpus or validation text. Give the same, or start afresh."
        )
        require(
            run.vocabulary == self.data.vocabulary,
            f"{path} was trained on other weights of {self.settings.model}. Restore them, or start afresh.",
        )
        _require_same_objects(run.manifest, self, begun, path)


def _may_change(setting: str, old: Any, new: Any, begun: Sequence[str]) -> bool:
    stage, name = setting.split(".")
    if stage not in begun:
        return _begun_as(stage, begun) not in begun or name in _UNUSED_IN_WARMUP
    is_longer = name == "steps" and new > old and all(PREDECESSORS.get(later) != stage for later in begun)
    return is_longer or name == "patience"


def _begun_as(stage: str, begun: Sequence[str]) -> str:
    """A GAN that has no checkpoint yet is bound by its warm-up."""
    return PREDECESSORS[stage] if stage in WARMUPS.values() and stage not in begun else stage


def _require_same_objects(stored: Manifest, now: Beginning, begun: Sequence[str], path: Path) -> None:
    for stage in now.stages:
        begun_as = _begun_as(stage, begun)
        if begun_as in begun and not is_finished(RunFolder(path), now.settings, stage):
            was = stored.own.get(begun_as, "")
            given = now.users.describe(stage)
            require(
                was == given,
                f"{path} trained {begun_as} with {was or 'no optimizer or reward of yours'}, and now has "
                f"{given or 'none'}. Pass the same to train_maskgan.",
            )
            require(
                stored.own_code.get(begun_as) in (None, now.users.digest(stage)),
                f"{path} trained {begun_as} with other code or values in {was}. Pass the same, or start afresh.",
            )
