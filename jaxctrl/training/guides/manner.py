"""What sets a label's texts apart in the residual stream: a direction to steer by, and a scorer of other texts."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from jaxctrl.io.digests import digest
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.contract import Direction
from jaxctrl.targets.guides.file import Guide, Value
from jaxctrl.targets.scorers import Scorer, Scores
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.progress import FITTING, READING, Progress
from jaxctrl.training.guides.streams import Streams, Written, as_vectors, readings, unit
from jaxctrl.training.guides.voices import fitted_voice, voice_rows
from jaxctrl.training.guides.words import word_evidence
from jaxctrl.training.guides.work_folder import WorkFolder

_TOKENS_OF_A_TEXT = 31
_ANY_REQUEST = [{"role": "user", "content": "Say something."}]
_PENALTY = 3.0
"""Of the ridge regression. A lighter one tells the file's own texts better, and the model's texts worse."""

_LOG_ODDS_OF_A_DEVIATION = 2.0
_MATCHED_TEXTS = 256
_MATCHED_OF_A_LABEL = 32
_TINY = 1e-6

_LENGTH_OF_A_CONTRAST = 0.35
_LENGTH_BEFORE_FITTING = 0.2

# A voice's parts. Its value nearly always doubts, which doubles the vector.
_SHARE_OF_THE_FIT = 0.45
_SHARE_OF_THE_MEANS = 0.5
_SHARE_OF_SELECTION = 0.125
_SHARE_OF_THE_WORDS = 0.25
_LOG_ODDS_OF_ORDINARY_TEXT = -4.0


class StreamReader(NamedTuple):
    """Has a model read the beginnings of texts. A chat model reads each as its own reply."""

    pretrained: Pretrained
    is_chat: bool

    @property
    def opening(self) -> list[int]:
        """The tokens before each text."""
        pretrained = self.pretrained
        return pretrained.chat_template.encode(_ANY_REQUEST) if self.is_chat else pretrained.encode("")

    def __call__(self, texts: Sequence[str], progress: Progress | None = None) -> Streams:
        pretrained = self.pretrained
        opening = self.opening
        written = [Written(opening, pretrained.tokenize(text)[:_TOKENS_OF_A_TEXT], text) for text in texts]
        streams = Streams.empty(pretrained, len(texts))
        for index, reading in readings(pretrained, written, self.is_chat):
            streams.add(index, reading)
            if progress:
                progress.advance(pretrained, 1, READING)
        return streams


class Manner(NamedTuple):
    """One model's streams for each label's typical texts, and for `ordinary` texts of the model's own.

    With `has_voice`, a label differs from ordinary text as well as from the other labels. An angry tweet is then more
    than a text about anger. Without it, a positive review does not bring talk of films.
    """

    read: StreamReader
    typical: Examples
    of_typical: Streams
    ordinary: Sequence[str]
    of_ordinary: Streams
    has_voice: bool

    @classmethod
    def of(
        cls, read: StreamReader, typical: Examples, ordinary: Sequence[str], has_voice: bool, progress: Progress
    ) -> Self:
        """Has the model read both kinds of text."""
        return cls(read, typical, read(typical.texts, progress), ordinary, read(ordinary, progress), has_voice)

    def added_to(self, value: Value, seed: int, folder: WorkFolder, progress: Progress) -> Value:
        """Mixes the labels' own vectors into that of a value. They begin as differences of means."""
        assert value.direction is not None
        means = np.stack([self.of_typical.means[members].mean(axis=0) for members in self.typical.membership.T])
        from_other_labels = unit(means - means.mean(axis=0))
        if not self.has_voice:
            contrast = self._vectors(from_other_labels, _LENGTH_OF_A_CONTRAST)
            return dataclasses.replace(value, direction=(value.direction + contrast) / 2)

        from_ordinary = unit(means - self.of_ordinary.means.mean(axis=0))
        starts = self._vectors(from_other_labels + from_ordinary, _LENGTH_BEFORE_FITTING)
        voices = np.array([self._voice(index, start, seed, folder, progress) for index, start in enumerate(starts)])
        direction = _SHARE_OF_THE_FIT * voices + _SHARE_OF_THE_MEANS * starts + _SHARE_OF_SELECTION * value.direction
        return dataclasses.replace(value, direction=direction, gain=_SHARE_OF_THE_WORDS * value.gain)

    def scorer(self, guide: Guide, outside: Scorer | None) -> Scorer:
        """Makes a classifier, in which the streams and the `guide`'s words count alike.

        An `outside` one, whatever its labels, is matched to the guide's on the typical texts, and counts as both.
        """
        pretrained = self.read.pretrained
        weights = self._weights()
        matched = outside and _matched(outside, self.typical)

        def verdicts(texts: Sequence[str], streams: Streams) -> Float[np.ndarray, "parts texts labels"]:
            parts = [streams.means[:, -1] @ weights, word_evidence(pretrained, guide, texts)]
            if matched:
                parts += [matched(texts)] * 2
            return np.stack(parts)

        of_ordinary = verdicts(self.ordinary, self.of_ordinary)
        scales = of_ordinary.std(axis=1, keepdims=True) + _TINY
        ordinary = (of_ordinary / scales).sum(axis=0)
        slope = _LOG_ODDS_OF_A_DEVIATION / (ordinary.std(axis=0) + _TINY)
        boundary = ordinary.mean(axis=0)
        if self.has_voice:  # A voice must last, so no text has even odds before it is as typical as the label's own.
            typical = (verdicts(self.typical.texts, self.of_typical) / scales).sum(axis=0)
            distance = (np.mean(typical, axis=0, where=self.typical.membership) - boundary).clip(min=_TINY)
            slope = np.minimum(slope, -_LOG_ODDS_OF_ORDINARY_TEXT / distance)
            boundary = boundary - _LOG_ODDS_OF_ORDINARY_TEXT / slope

        def rate(texts: Sequence[str]) -> Scores:
            total = (verdicts(texts, self.read(texts)) / scales).sum(axis=0)
            return scipy.special.expit(slope * (total - boundary))

        return Scorer("the labelled text", lambda: digest(self.typical.texts), list(guide.labels), rate, True)

    def _vectors(
        self, directions: Float[np.ndarray, "labels middle width"], size: float
    ) -> Float[np.ndarray, "labels layers width"]:
        return as_vectors(directions, self.of_ordinary.lengths, self.read.pretrained.model.depth, size)

    def _voice(self, index: int, start: Direction, seed: int, folder: WorkFolder, progress: Progress) -> Direction:
        pretrained = self.read.pretrained
        texts = self.typical.of_label(index)
        stored = folder.kept(
            list[list[float]],
            ("voice", pretrained.fingerprint, index),
            lambda: fitted_voice(pretrained, self.read.opening, texts, start, seed, progress).tolist(),
            if_stored=lambda: progress.advance(pretrained, voice_rows(len(texts)), FITTING),
        )
        return np.array(stored, np.float32)

    def _weights(self) -> Float[np.ndarray, "width labels"]:
        """Fits each label against the rest, on the stream of the last middle layer."""
        features = self.of_typical.means[:, -1]
        targets = self.typical.membership.astype(np.float32)
        if self.has_voice:
            features = np.concatenate([features, self.of_ordinary.means[:, -1]])
            targets = np.pad(targets, ((0, len(self.ordinary)), (0, 0)))
        scale = features.std(axis=0) + _TINY
        standard = (features - features.mean(axis=0)) / scale
        curvature = standard.T @ standard + _PENALTY * len(standard) * np.eye(len(scale))
        return np.linalg.solve(curvature, standard.T @ targets) / scale[:, None]


def _matched(scorer: Scorer, typical: Examples) -> Callable[[Sequence[str]], Scores]:
    """Weighs each of a scorer's labels, for each of the examples', by how far it sets that label's texts apart."""

    def rate(texts: Sequence[str]) -> Scores:
        scores = scorer.rate(texts)
        return np.log(scores.clip(min=_TINY)) if scorer.are_probabilities else scores

    stride = math.ceil(len(typical.texts) / max(_MATCHED_TEXTS, _MATCHED_OF_A_LABEL * len(typical.labels)))
    some = typical.at(np.arange(0, len(typical.texts), stride))
    scores = rate(some.texts)
    weights = (scores - scores.mean(axis=0)).T @ some.membership
    return lambda texts: rate(texts) @ weights
