"""The model's own texts, as a scorer rates them. A value and a direction learn from these."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxctrl.errors import require
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.guides.file import Guide
from jaxctrl.targets.scorers import Scorer, as_probabilities
from jaxctrl.training.guides.own_texts import Writer
from jaxctrl.training.guides.progress import READING, WRITING, Progress
from jaxctrl.training.guides.streams import Written
from jaxctrl.training.guides.words import fitted_guide
from jaxctrl.training.guides.work_folder import WorkFolder

_PART = 512
_SECOND_ROUND_STRENGTH = 0.5

_Rated = list[tuple[Written, list[float]]]


class RatedSamples:
    """Writes and rates samples. Half are plain, and half guided towards each label in turn, for a rare one."""

    def __init__(self, writer: Writer, scorer: Scorer, total: int, folder: WorkFolder, progress: Progress) -> None:
        self._writer = writer
        self._scorer = scorer
        self._total = total
        self._folder = folder
        self._progress = progress
        self._done = 0
        self._rated = _Rated()

    @staticmethod
    def expect(progress: Progress, writer: Writer, total: int) -> None:
        """Adds what so many samples take."""
        progress.expect(writer.pretrained, total, WRITING + READING)

    @property
    def texts(self) -> list[Written]:
        """The samples so far."""
        return [written for written, _ in self._rated]

    @property
    def probabilities(self) -> Float[np.ndarray, "texts labels"]:
        """Their scores, from 0 to 1."""
        return as_probabilities(np.array([scores for _, scores in self._rated]))

    @property
    def prompts(self) -> Int[np.ndarray, "texts"]:
        """A number for each one's prompt."""
        return np.unique([str(each.prompt) for each in self.texts], return_inverse=True)[1]

    def add_plain(self) -> None:
        """Writes the first half."""
        self._add(self._writer, self._total // 2)
        require(len(self._rated) > 1, f"{self._writer.pretrained.name} wrote nothing to score. Choose another model.")
        require(
            np.ptp(self.probabilities, axis=0).any(),
            "The scorer gave every text the same score. Use more samples, or labelled text.",
        )

    def add_guided(self, guide: Guide) -> None:
        """Writes the second half, by the words of a guide that has the scorer's labels."""
        guided = self._writer._replace(guide=dataclasses.replace(guide, values=()), strength=_SECOND_ROUND_STRENGTH)
        counts = np.bincount(np.arange(self._total - self._done) % len(guide.labels))
        for label, count in zip(guide.labels, counts.tolist(), strict=False):
            self._add(guided._replace(label=label), count)

    def words(self) -> tuple[Guide, Accuracy]:
        """Fits a guide's words to the samples so far."""
        writer = self._writer
        texts = [each.text for each in self.texts]
        labels = self._scorer.labels
        return fitted_guide(writer.pretrained, texts, self.probabilities, labels, writer.seed, groups=self.prompts)

    def _add(self, writer: Writer, count: int) -> None:
        for size in np.diff([*range(0, count, _PART), count]).tolist():
            self._rated += self._part(writer._replace(seed=writer.seed + self._done), size)
            self._done += size
            self._progress.advance(writer.pretrained, size, WRITING + READING)

    def _part(self, writer: Writer, count: int) -> _Rated:
        model = writer.pretrained
        scorer = self._scorer

        def rated() -> _Rated:
            texts = [each for each in writer.continuations(count) if each.continuation and each.text]
            scores = scorer.rate([each.text for each in texts]).tolist() if texts else []
            return list(zip(texts, scores, strict=True))

        about = model.fingerprint, model.vocabulary_hash, scorer.name, scorer.digest(), writer.seed, writer.label
        return self._folder.kept(_Rated, (about, writer.is_chat, count, self._total), rated)
