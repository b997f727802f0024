"""Using a trained MaskGAN."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxctrl.core.attributes.bag import BagOfWords
from jaxctrl.errors import require
from jaxctrl.maskgan.core.objectives import BASELINES
from jaxctrl.maskgan.core.steered import Steering
from jaxctrl.maskgan.data.corpus import load_split
from jaxctrl.maskgan.data.templates import Template, fill_in_windows
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID
from jaxctrl.maskgan.training import measures
from jaxctrl.maskgan.training.model import window_of
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.stages import AdversarialStage, gradient_variance
from jaxctrl.support.results import Result
from jaxctrl.support.settings import check
from jaxctrl.support.sources import Sources, listed
from jaxctrl.targets.topic import Topic

logger = logging.getLogger(__name__)

_LOWEST_TEMPERATURE = 1e-6
_MOST_SAMPLES, _LONGEST_SAMPLE = 1_000_000, 100_000


class Filled(NamedTuple):
    """A template with its blanks filled, and the fills on their own."""

    template: str
    text: str
    fills: list[str]
    label: str | None
    template_index: int
    sample_index: int


class Drawn(NamedTuple):
    """A text written from nothing."""

    text: str
    label: str | None
    sample_index: int


class MaskGANMeasures(Result):
    """A generator's quality and diversity. docs/maskgan.md defines each measure."""

    stage: str
    temperature: float
    lm_perplexity: float
    infill_perplexity: float
    lm_infill_perplexity: float
    blanked_words: int
    sample_perplexity: float
    fill_perplexity: float
    unique_2grams: float | None
    unique_3grams: float | None
    unique_4grams: float | None
    overlap_2grams: float | None
    overlap_3grams: float | None
    overlap_4grams: float | None
    self_bleu: float
    samples: int


class TrainedMaskGAN:
    """The best generator of one stage of a run.

    Attributes:
        stage: The stage's name.
        generator: The Flax module, which goes with `params` into the functions of `jaxctrl.maskgan`.
        params: Its weights.
        tokens: The vocabulary, in order of id.
    """

    def __init__(self, run: Run, stage: str) -> None:
        self._run, self._model = run, run.model(stage)
        self.stage, self.tokens = stage, run.vocabulary.tokens
        self.generator, self.params = self._model

    def fill(
        self,
        templates: str | Sequence[str],
        *,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        label: str | None = None,
        allow_markers: bool = False,
        topics: Sources = (),
        words: Sources = (),
        strength: float = 1.0,
    ) -> list[Filled]:
        """Puts one token in each `___`, and leaves the rest of a template exactly as it is.

        Without `label`, the labels of a labelled model take turns. `allow_markers` lets `<unk>` and `<eos>`
        be fills. `topics`, `words` and `strength` steer the fills, as in `jaxctrl.generate`.
        """
        _check(samples, seed, temperature)
        texts, vocabulary = listed(templates), self._run.vocabulary
        parsed, labels = [Template.parse(text, vocabulary) for text in texts], self._labels(label, samples)
        if unknown := dict.fromkeys(word for template in parsed for word in template.unknown):
            logger.warning("The model reads these as <unk>, but they come back as typed: %s", " ".join(unknown))
        steering = self._steering(topics, words, strength)
        banned, results = [] if allow_markers else [UNKNOWN_ID, END_ID], []
        for index, (text, template) in enumerate(zip(texts, parsed, strict=True)):
            rows = self._complete(template.tokens, template.blank, labels, index, seed, temperature, banned, steering)
            for sample, row in enumerate(rows):
                fills = [self.tokens[token] for token in row[template.blank]]
                written = template.written(fills, vocabulary.separator)
                results.append(Filled(text, written, fills, self._label_name(labels[sample]), index, sample))
        return results

    def sample(
        self,
        *,
        samples: int = 1,
        length: int | None = None,
        seed: int = 0,
        temperature: float = 1.0,
        label: str | None = None,
        allow_markers: bool = False,
    ) -> list[Drawn]:
        """Writes from nothing: every token is blank, and no real text is read.

        `length` is the training window by default. A model of separate lines stops at `<eos>`; a model of a
        stream writes it between lines. `allow_markers` lets `<unk>` be written.
        """
        _check(samples, seed, temperature)
        length = self._run.settings.window if length is None else length
        check("length", length, int, ge=1, le=_LONGEST_SAMPLE)
        labels, banned = self._labels(label, samples), [] if allow_markers else [UNKNOWN_ID]
        rows = self._complete(np.zeros(length), np.ones(length, bool), labels, 0, seed, temperature, banned).tolist()
        if self._run.layout == "lines":
            rows = [row[: [*row, END_ID].index(END_ID)] for row in rows]
        decode = self._run.vocabulary.decode
        return [Drawn(decode(row), self._label_name(labels[index]), index) for index, row in enumerate(rows)]

    def evaluate(
        self, test: str | Path | None = None, *, samples: int = 1000, seed: int = 0, temperature: float = 1.0
    ) -> MaskGANMeasures:
        """Measures quality and diversity, on the run's validation text or on the file `test`."""
        _check(samples, seed, temperature)
        require(samples >= 2, "Self-BLEU compares samples with each other, so ask for at least 2.")
        run = self._run
        if test is None:
            split, likelihoods = run.valid, self._validation_likelihoods
        else:
            split = load_split(Path(test), run.vocabulary, run.layout, run.settings.window)
            likelihoods = measures.likelihoods(self._model, run.language_model, split, run.settings)
        quality = measures.sample_quality(
            self._model, run.language_model, split, run.settings, samples, seed, temperature
        )
        return MaskGANMeasures(stage=self.stage, temperature=temperature, **likelihoods, **quality)

    @functools.cached_property
    def _validation_likelihoods(self) -> dict[str, Any]:
        """Kept, since a sweep over temperatures would only repeat them."""
        return measures.likelihoods(self._model, self._run.language_model, self._run.valid, self._run.settings)

    def gradient_variance(self, baseline: str, *, draws: int = 32) -> float:
        """The total variance of the policy gradient on validation batches, at the stage's last step."""
        require(self.stage in ("warmup", "maskgan"), "Only the stages warmup and maskgan have a critic.")
        require(baseline in BASELINES, f"The baseline must be one of {', '.join(BASELINES)}.")
        check("draws", draws, int, ge=2)
        stage = AdversarialStage(self.stage, self._run, self._run.valid)
        return gradient_variance(stage, stage.restored(self.stage), baseline, draws)

    def _steering(self, topics: Sources, words: Sources, strength: float) -> Steering | None:
        """Several topics make one bag, in which a word counts by its topic's weight."""
        check("strength", strength, float, ge=0)
        counts, vocabulary = np.zeros(len(self.tokens), np.float32), self._run.vocabulary
        for topic in (*map(Topic.parse, listed(topics)), *map(Topic.typed, listed(words))):
            ids = dict(zip(topic.words, vocabulary.encode(topic.words), strict=True))
            unknown = [word for word, index in ids.items() if index == UNKNOWN_ID]
            require(len(unknown) < len(ids), f"The model knows no word of {topic.source}. Add words from its corpus.")
            if unknown:
                logger.warning(
                    "The model lacks these words of %s, which are left out: %s", topic.source, ", ".join(unknown)
                )
            counts[list(set(ids.values()) - {UNKNOWN_ID})] += topic.weight
        return Steering(BagOfWords(jnp.asarray(counts)), Steering.step_size * strength) if counts.any() else None

    def _labels(self, label: str | None, samples: int) -> np.ndarray:
        if label is None:
            return np.arange(samples) % self.generator.sizes.labels
        return np.full(samples, self._run.vocabulary.label_id(label))

    def _label_name(self, index: int) -> str | None:
        labels = self._run.vocabulary.labels
        return labels[index] if labels else None

    def _complete(
        self,
        tokens: np.ndarray,
        blank: np.ndarray,
        labels: np.ndarray,
        index: int,
        seed: int,
        temperature: float,
        banned: list[int],
        steering: Steering | None = None,
    ) -> np.ndarray:
        is_banned = np.isin(np.arange(len(self.tokens)), banned)

        def fill_window(tokens: np.ndarray, blank: np.ndarray, start: int) -> np.ndarray:
            ids = np.array([(index, sample, start) for sample in range(len(labels))])
            return self._model.fill(window_of(tokens, blank, labels), ids, seed, temperature, is_banned, steering)

        return fill_in_windows(fill_window, tokens.astype(np.int32), blank, len(labels), self._run.settings.window)


def _check(samples: int, seed: int, temperature: float) -> None:
    check("samples", samples, int, ge=1, le=_MOST_SAMPLES)
    check("seed", seed, int, ge=0)
    check("temperature", temperature, float, ge=_LOWEST_TEMPERATURE)


def load_maskgan(folder: str | Path, stage: str | None = None) -> TrainedMaskGAN:
    """Opens the best generator of a stage: by default the furthest of `lm`, `maskmle` and `maskgan`."""
    run = Run(folder)
    begun = [name for name in run.begun_stages() if name in ("lm", "maskmle", "maskgan")]
    return TrainedMaskGAN(run, stage or (begun[-1] if begun else "lm"))
