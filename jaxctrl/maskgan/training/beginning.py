"""Making a run's folder ready: a new one, one that goes on, or one that starts from another's stage."""

import dataclasses
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self, cast

from jaxctrl.errors import require
from jaxctrl.io.atomic import PARTIAL
from jaxctrl.io.resuming import Contents, Difference, differences, require_same
from jaxctrl.io.sources import exists
from jaxctrl.maskgan.data.corpus import Corpus
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.run_folder import Manifest, RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import PREDECESSORS, STAGES, WARMUPS, RunSettings
from jaxctrl.maskgan.training.stages import UserCode
from jaxctrl.settings import Values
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

    def settings(self) -> Values:
        """Returns the settings that come with the stages."""
        values = self.run.settings.model_dump()
        gans = [WARMUPS[stage] for stage in self.stages if stage in WARMUPS]
        names = [*_OF_THE_WEIGHTS, "seed", *self.stages, *gans]
        if gans:
            names.append("markers")
        return {name: values[name] for name in names}


def is_finished(folder: RunFolder, settings: RunSettings, stage: str) -> bool:
    """Tells whether a stage has taken all its steps."""
    return folder.checkpoints(stage).latest() == settings.all_steps(stage)


class Beginning(NamedTuple):
    """What a call of `train_maskgan` asks of a folder. `stages` are those to train now."""

    folder: RunFolder
    settings: RunSettings
    preset: str | None
    data: Corpus
    source: str
    stages: Sequence[str]
    users: UserCode
    origin: Origin | None

    def check(self) -> None:
        """Refuses whatever would make a stored checkpoint untrue to the run's settings."""
        if self.origin and self.origin.run.folder.path != self.folder.path:
            self._require_fit(self.origin.run, self.origin.stages, _OF_THE_WEIGHTS, "Leave those out of this run's.")
        if self.folder.has_checkpoints():
            run = Run(self.folder.path)
            self._require_fit(run, run.begun_stages(), set(RunSettings.model_fields) - {"label_strength"}, _REMEDY)

    def prepare(self) -> None:
        """Writes the manifest and the validation text, and copies any stages. Call it with the lock held."""
        self.check()
        folder = self.folder
        data = self.data
        before = folder.read_manifest() if folder.has_checkpoints() else None
        own, own_code = (dict(before.own), dict(before.own_code)) if before else ({}, {})
        if self.origin:
            theirs = self.origin.run.manifest
            own |= {stage: theirs.own.get(stage, "") for stage in self.origin.stages}
            own_code |= {stage: theirs.own_code.get(stage, "") for stage in self.origin.stages}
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

    def _require_fit(self, run: Run, begun: Sequence[str], fixed: Collection[str], remedy: str) -> None:
        """Compares a run with this one. Of the settings outside a stage's table, those that are `fixed` must agree."""
        path = run.folder.path
        clashes = (
            difference
            for difference in differences(run.settings.model_dump(), self.settings.model_dump())
            if (not _may_change(difference, begun) if "." in difference.name else difference.name in fixed)
        )
        require_same(clashes, f"{path} was made with other settings:", remedy)
        stored = {"corpus": run.manifest.corpus.digest, "model": _fingerprint(run.vocabulary)}
        today = {
            "corpus": Contents(self.data.digest(), "another corpus or validation text"),
            "model": Contents(_fingerprint(self.data.vocabulary) or "", f"other weights of {self.settings.model}"),
        }
        require_same(differences(stored, today), f"{path} was made from", "Give the same, or start afresh.")
        for stage in self.stages:
            begun_as = _begun_as(stage, begun)
            if begun_as in begun and not is_finished(run.folder, self.settings, stage):
                found = self._differences_in_code(run.manifest, begun_as, stage)
                require_same(
                    found, f"{path} trained {begun_as} with", "Pass the same to train_maskgan, or start afresh."
                )

    def _differences_in_code(self, manifest: Manifest, begun_as: str, stage: str) -> Iterator[Difference]:
        was = manifest.own.get(begun_as, "")
        now = self.users.describe(stage)
        if was != now:
            yield Difference(
                "own", was, now, f"{was or 'no optimizer or reward of yours'}, and now has {now or 'none'}"
            )
        else:
            today = Contents(self.users.digest(stage), f"other code or values in {was}")
            yield from differences({"code": manifest.own_code.get(begun_as)}, {"code": today})


def _fingerprint(vocabulary: Vocabulary) -> str | None:
    return vocabulary.fingerprint if isinstance(vocabulary, Subwords) else None


def _may_change(difference: Difference, begun: Sequence[str]) -> bool:
    """Tells whether a stage's setting can change and leave every checkpoint true."""
    stage, name = difference.name.split(".")
    if stage not in begun:
        return _begun_as(stage, begun) not in begun or name in _UNUSED_IN_WARMUP
    if name == "steps":
        is_longer = cast(int, difference.today) > cast(int, difference.stored)
        return is_longer and all(PREDECESSORS.get(later) != stage for later in begun)
    return name == "patience"


def _begun_as(stage: str, begun: Sequence[str]) -> str:
    """Returns the stage whose checkpoints bind this one: for a GAN that has none yet, its warm-up."""
    return PREDECESSORS[stage] if stage in WARMUPS.values() and stage not in begun else stage
