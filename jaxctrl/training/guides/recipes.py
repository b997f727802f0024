"""The steps from labelled text or a scorer to a guide that has been tried."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxctrl.errors import require
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.guides.file import Guide, Value
from jaxctrl.targets.nouns import nouns_among
from jaxctrl.targets.scorers import Scorer
from jaxctrl.training.guides.avoiding import guide_to_avoid
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.judges import Judge, judge_of_scorer, judge_of_words
from jaxctrl.training.guides.manner import Manner, StreamReader
from jaxctrl.training.guides.own_texts import TRIAL_PROMPTS, Writer
from jaxctrl.training.guides.progress import FITTING, READING, WRITING, Progress
from jaxctrl.training.guides.rated_samples import RatedSamples
from jaxctrl.training.guides.trials import GuideTrial, Trials
from jaxctrl.training.guides.values import fitted_value
from jaxctrl.training.guides.voices import voice_rows
from jaxctrl.training.guides.words import fitted_guide, word_evidence
from jaxctrl.training.guides.work_folder import WorkFolder

logger = logging.getLogger(__name__)

_ORDINARY_TEXTS = 256
_SHOWN_SUBJECT_WORDS = 3
_WORDS_OF_AN_OPENING = 8


class Learnt(NamedTuple):
    """A guide, the accuracy of its words alone, and a trial for each model and label."""

    guide: Guide
    accuracy: Accuracy
    trials: list[GuideTrial]


class Recipes(NamedTuple):
    """What the recipes share. There is one of the `writers` for each model, and the first writes the `samples`."""

    writers: Sequence[Writer]
    samples: int
    folder: WorkFolder
    progress: Progress

    def from_examples(self, examples: Examples, scorer: Scorer | None) -> Learnt:
        """Learns the words, a value and a vector from three quarters of the texts. The judge gets the rest."""
        first = self.writers[0]
        taught, held_out = examples.as_prose(first.pretrained).split(first.seed)
        targets = taught.membership.astype(np.float32)
        guide, accuracy = fitted_guide(first.pretrained, taught.texts, targets, taught.labels, first.seed)
        accuracy.require_skill(taught.membership.sum(axis=0), "guide")
        typical = taught.typical(word_evidence(first.pretrained, guide, taught.texts), first.seed)

        ordinary = self._ordinary(min(_ORDINARY_TEXTS, self.samples))
        if subject := taught.subject(ordinary, functools.partial(nouns_among, first.pretrained)):
            message = "Every label's texts speak of %s, so the guide learns only what tells the labels apart."
            logger.info(message, ", ".join(subject[:_SHOWN_SUBJECT_WORDS]))
        has_voice = not subject

        self._expect_values(len(guide.labels))
        rows_to_fit = sum(map(voice_rows, np.bincount(typical.indices).tolist())) if has_voice else 0
        for writer in self.writers:
            self.progress.expect(writer.pretrained, len(typical.texts) + len(ordinary), READING)
            self.progress.expect(writer.pretrained, rows_to_fit, FITTING)

        readers = [StreamReader(writer.pretrained, writer.is_chat) for writer in self.writers]
        manners = [Manner.of(read, typical, ordinary, has_voice, self.progress) for read in readers]
        rated = RatedSamples(first, manners[0].scorer(guide, scorer), self.samples, self.folder, self.progress)
        rated.add_plain()
        rated.add_guided(guide)
        values = [
            manner.added_to(self._value(writer, guide, rated), first.seed, self.folder, self.progress)
            for writer, manner in zip(self.writers, manners, strict=True)
        ]
        return self._tried(guide, accuracy, values, judge_of_words(held_out, taught, ordinary if has_voice else ()))

    def from_scorer(self, scorer: Scorer) -> Learnt:
        """Learns the words, a value and a vector from what a scorer makes of the model's own texts."""
        self._expect_values(len(scorer.labels))
        rated = RatedSamples(self.writers[0], scorer, self.samples, self.folder, self.progress)
        rated.add_plain()
        rated.add_guided(rated.words()[0])
        guide, accuracy = rated.words()
        values = [self._value(writer, guide, rated) for writer in self.writers]
        return self._tried(guide, accuracy, values, judge_of_scorer(scorer))

    def to_avoid(self, examples: Examples, index: int) -> Learnt:
        """Learns words alone. They are tried without the judge's texts, and after the openings of those."""
        first = self.writers[0]
        self.progress.expect(first.pretrained, self.samples, WRITING)
        for writer in self.writers:
            Trials.expect(self.progress, writer, labels=1, sets_strength=False)

        ordinary = self._ordinary(self.samples)
        self.progress.advance(first.pretrained, self.samples, WRITING)
        taught, held_out = examples.split(first.seed)
        tried = guide_to_avoid(first.pretrained, taught, index, ordinary)
        judge = judge_of_words(held_out, taught, by_worst_word=True)
        with_label = [text.split() for text in held_out.of_label(index)]
        longest = sorted(with_label, key=len, reverse=True)[:TRIAL_PROMPTS]
        openings = [" ".join(words[:_WORDS_OF_AN_OPENING]) for words in longest]
        trials = []
        for writer in self.writers:
            trials += Trials(writer, openings, judge, self.folder, self.progress).reports(tried, [1.0], avoided=index)
        guide = guide_to_avoid(first.pretrained, examples, index, ordinary)
        return Learnt(guide, Accuracy.of(np.zeros(0, bool)), trials)

    def _expect_values(self, labels: int) -> None:
        RatedSamples.expect(self.progress, self.writers[0], self.samples)
        for writer in self.writers:
            self.progress.expect(writer.pretrained, self.samples, READING)
            Trials.expect(self.progress, writer, labels, sets_strength=True)

    def _ordinary(self, count: int) -> list[str]:
        first = self.writers[0]
        texts = [text for text in self.folder.kept(list[str], ("ordinary",), lambda: first.texts(count)) if text]
        require(len(texts) > 1, f"{first.pretrained.name} wrote nothing to learn from. Choose another model.")
        return texts

    def _value(self, writer: Writer, guide: Guide, rated: RatedSamples) -> Value:
        return fitted_value(writer.pretrained, writer.is_chat, guide, rated, self.progress)

    def _tried(self, guide: Guide, accuracy: Accuracy, values: Sequence[Value], judge: Judge) -> Learnt:
        """Gives the guide each model's value, at the strengths that its labels need."""
        scaled = []
        reports = []
        for writer, value in zip(self.writers, values, strict=True):
            tried = dataclasses.replace(guide, values=(value,))
            trials = Trials(writer, writer.trial_prompts(), judge, self.folder, self.progress)
            strengths = trials.strengths(tried)
            reports += trials.reports(tried, strengths)
            scaled.append(value.scaled(np.array(strengths)))
        return Learnt(dataclasses.replace(guide, values=tuple(scaled)), accuracy, reports)
