"""Learning a guide and its value from what a scorer makes of the model's own texts."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import digest
from jaxctrl.io.resuming import Contents, differences, require_same
from jaxctrl.io.stored import parse_stored, parse_versioned
from jaxctrl.io.text import read_text
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.settings import Values
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.guides.file import Guide
from jaxctrl.targets.guides.fitting import fitted_guide
from jaxctrl.targets.guides.own_texts import Writer
from jaxctrl.targets.guides.values import Written, fitted_value
from jaxctrl.targets.scorers import Scorer, as_probabilities

_FORMAT = 1

_PART = 512
_SECOND_ROUND_STRENGTH = 0.5
_PART_FILES = "rated-*.json"

_Rated = list[tuple[Written, list[float]]]


def description_of(writer: Writer, scorer: Scorer, samples: int) -> Values:
    """Returns all that decides the samples, for the check before they are resumed."""
    model = writer.pretrained
    return {
        "model": Contents(digest(model.fingerprint, model.vocabulary_hash), "another model"),
        "scorer": Contents(digest(scorer.labels, scorer.digest()), "another scorer"),
        "samples": samples,
        "seed": writer.seed,
        "chat": writer.is_chat,
    }


@contextlib.contextmanager
def folder_of_samples(out: Path, description: Values) -> Iterator[Path]:
    """Keeps samples while a guide is learnt. Only a run that is cut short leaves them, for the same call to resume."""

    def remove() -> None:
        for path in (*folder.glob(_PART_FILES), manifest):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()

    folder = out.with_name(f"{out.name}.samples")
    manifest = folder / "run.json"
    if manifest.exists():
        damaged = f"{manifest} is damaged. Delete {folder}, to begin again."
        stored = parse_versioned(Values, read_text(manifest), damaged, source=manifest, field="format", newest=_FORMAT)
        found = differences(stored, description | {"format": _FORMAT})
        require_same(found, f"{folder} was begun with", "Repeat that command, or delete the folder.")
    record = {name: value.digest if isinstance(value, Contents) else value for name, value in description.items()}
    write_atomically(manifest, json.dumps({"format": _FORMAT} | record).encode())
    try:
        yield folder
    except JaxctrlError:
        remove()
        raise
    remove()


class RatedSamples:
    """Writes and rates samples. Half are plain, and half guided towards each label in turn, for a rare one."""

    def __init__(self, writer: Writer, scorer: Scorer, total: int, folder: Path, on_progress: CountFn | None) -> None:
        self._writer = writer
        self._scorer = scorer
        self._total = total
        self._folder = folder
        self._on_progress = on_progress
        self._done = 0
        self._rated = _Rated()

    def learnt_guide(self) -> tuple[Guide, Accuracy]:
        """Returns the guide with its value, and the accuracy of its words alone."""
        self._add_plain()
        self._add_guided(self._by_words()[0])
        guide, accuracy = self._by_words()
        return self.with_value(guide, self._writer.pretrained), accuracy

    def write_for(self, guide: Guide) -> None:
        """Writes the samples for a guide that has the scorer's labels, and lacks only a value."""
        self._add_plain()
        self._add_guided(guide)

    def with_value(self, guide: Guide, reader: Pretrained) -> Guide:
        """Fits a value for the `reader`: the model that wrote the samples, or one with its tokens."""
        is_chat = self._writer.is_chat
        value = fitted_value(reader, guide, self._texts, as_probabilities(self._scores), is_chat)
        others = [each for each in guide.values if not each.serves(reader, is_chat)]
        return dataclasses.replace(guide, values=(*others, value))

    @property
    def _texts(self) -> list[Written]:
        return [written for written, _ in self._rated]

    @property
    def _scores(self) -> np.ndarray:
        return np.array([scores for _, scores in self._rated])

    def _by_words(self) -> tuple[Guide, Accuracy]:
        writer = self._writer
        texts = self._texts
        prompts = np.unique([str(each.prompt) for each in texts], return_inverse=True)[1]
        targets = as_probabilities(self._scores)
        words = [each.text for each in texts]
        return fitted_guide(writer.pretrained, words, targets, self._scorer.labels, writer.seed, groups=prompts)

    def _add_plain(self) -> None:
        self._add(self._writer, self._total // 2)
        require(len(self._rated) > 1, f"{self._writer.pretrained.name} wrote nothing to score. Choose another model.")
        require(
            np.ptp(self._scores, axis=0).any(),
            "The scorer gave every text the same score. Use more samples, or labelled text.",
        )

    def _add_guided(self, guide: Guide) -> None:
        guided = self._writer._replace(guide=dataclasses.replace(guide, values=()), strength=_SECOND_ROUND_STRENGTH)
        counts = np.bincount(np.arange(self._total - self._done) % len(guide.labels))
        for label, count in zip(guide.labels, counts.tolist(), strict=False):
            self._add(guided._replace(label=label), count)

    def _add(self, writer: Writer, count: int) -> None:
        for size in np.diff([*range(0, count, _PART), count]).tolist():
            self._rated += self._part(writer._replace(seed=writer.seed + self._done), size)
            self._done += size
            if self._on_progress is not None:
                self._on_progress(self._done, self._total)

    def _part(self, writer: Writer, count: int) -> _Rated:
        model = writer.pretrained
        scorer = self._scorer
        about = model.fingerprint, model.vocabulary_hash, scorer.name, scorer.digest(), writer.seed, writer.label
        path = self._folder / _PART_FILES.replace("*", digest(about, writer.is_chat, count, self._total).first_part)
        if not path.exists():
            texts = [each for each in writer.continuations(count) if each.continuation and each.text]
            scores = scorer.rate([each.text for each in texts]).tolist() if texts else []
            write_atomically(path, json.dumps(list(zip(texts, scores, strict=True))).encode())
        return parse_stored(_Rated, path.read_bytes(), f"{path} is damaged. Repeat the command, to write it again.")
