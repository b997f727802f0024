"""Learning a guide from labelled text, from a list of words, or from what a scorer makes of the model's own text."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.errors import require
from jaxctrl.evaluation.sweep import Change, Point, all_at_once, sweep
from jaxctrl.io.atomic import require_new
from jaxctrl.io.labelled import as_labelled, require_classes
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.settings import check
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.guides.file import Guide, write_guide
from jaxctrl.targets.guides.fitting import fitted_guide, word_classifier
from jaxctrl.targets.guides.own_texts import Writer
from jaxctrl.targets.guides.rated_samples import RatedSamples, description_of, folder_of_samples
from jaxctrl.targets.guides.target import telling_words
from jaxctrl.targets.kinds import parse_guide
from jaxctrl.targets.scorers import ScorerLike, Scores, as_probabilities, as_scorer

logger = logging.getLogger(__name__)

_SHOWN_WORDS = 10
_FEWEST_SAMPLES = 20
_TRIAL_SAMPLES = 64
_TRIAL_SEEDS = 10**6
_LEAST_GAIN = 0.1
_MOST_TRIAL_SAMPLES = 256


class GuideReport(Accuracy):
    """The balanced accuracy by cross-validation, and for each label its most telling words.

    `gains` is how far the guide raised each label's probability in fresh texts. A list of words has only `words`.
    """

    words: dict[str, list[str]]
    gains: dict[str, float] | None = None


def train_guide(
    data: str | Path | Sequence[str] | None,
    out: str | Path,
    *,
    labels: Sequence[str | int] | None = None,
    words: str | Path | None = None,
    scorer: ScorerLike | None = None,
    samples: int = 1024,
    model: ModelLike = "gpt2",
    seed: int = 0,
    on_progress: CountFn | None = None,
) -> GuideReport:
    """Learns a guide from one of `data`, `words` and `scorer`, and saves it if it steers.

    Args:
        data: A file of labelled text; or a list of texts, with their `labels`; or None.
        out: The guide's file, which must not exist yet.
        labels: For a list of texts, the class of each.
        words: A topic, a file of words, or words with commas. The guide's one label is `topic`.
        scorer: A Hugging Face classifier, as `MODEL` for all its labels or `MODEL:LABEL`. Or any function from a
            text to a number, and then the guide's one label is `high`.
        samples: How many texts the model writes for the scorer. The second half are guided by the first. They also
            teach the guide a value for this model. The same call resumes.
        model: The guide serves every model that has this one's tokenizer.
        seed: Decides those texts, and the folds.
        on_progress: Is told how many of those texts are written, out of how many.
    """
    check("seed", seed, int, ge=0)
    check("samples", samples, int, ge=_FEWEST_SAMPLES)
    sources = [each for each in (data, words, scorer) if each is not None]
    require(len(sources) == 1, "Give one of labelled text, words or a scorer.")
    require(isinstance(out, str | Path), "out is the guide's file. Call train_guide(texts, out, labels=labels).")
    require_new(Path(out))
    rater = None if scorer is None else as_scorer(scorer)
    topic = None if words is None else parse_guide(str(words))
    require(topic is None or topic.listed_words, f"{words} is a guide already. Give a topic or a list of words.")
    table, place = (None, "") if data is None else as_labelled(data, labels)
    classes = require_classes(table, place) if table else ()
    pretrained = as_pretrained(model)
    writer = Writer(pretrained, seed, is_chat=bool(rater) and pretrained.is_chat_model)
    gains = None
    if rater:
        with folder_of_samples(Path(out), description_of(writer, rater, samples)) as folder:
            guide, accuracy = RatedSamples(writer, rater, samples, folder, on_progress).learnt_guide()
            gains = _require_steering(_finite(guide), rater.rate, writer)
    elif table:
        targets = np.equal.outer(table.labels, classes).astype(np.float32)
        guide, accuracy = fitted_guide(pretrained, table.texts, targets, classes, seed)
        rate = word_classifier(table.texts, table.labels, classes, writer.texts(2 * _TRIAL_SAMPLES))
        gains = _require_steering(_finite(guide), rate, writer)
    else:
        assert topic is not None
        guide = _finite(_from_words(topic, pretrained))
        accuracy = Accuracy.of(np.zeros(0, bool))
    write_guide(Path(out), guide)
    telling = (telling_words(pretrained, evidence)[:_SHOWN_WORDS] for evidence in guide.evidence)
    return GuideReport(**accuracy, words=dict(zip(guide.labels, telling, strict=True)), gains=gains)


def _finite(guide: Guide) -> Guide:
    require(np.isfinite(guide.evidence).all(), f"{guide.model} gives numbers that are not finite. Check its weights.")
    return guide


def _from_words(topic: Target, pretrained: Pretrained) -> Guide:
    weights = cast(TokenGuide, topic.token_weights(Reader(pretrained)))
    evidence, bias, gain = (np.asarray(part)[None] for part in (weights.evidence, weights.bias, weights.gain))
    return Guide("", evidence, bias, gain, ("topic",), pretrained.name, pretrained.vocabulary_hash)


def _require_steering(
    guide: Guide, rate: Callable[[Sequence[str]], Scores], writer: Writer, count: int = _TRIAL_SAMPLES
) -> dict[str, float]:
    """Returns how much likelier each label is in fresh guided texts than in plain ones with the same draws.

    A gain that could be chance is measured again, on more texts.
    """
    writer = writer._replace(seed=writer.seed + _TRIAL_SEEDS)
    plain = rate(writer.texts(count))

    def gain_of(label: str) -> Change:
        def measure(strengths: Sequence[float]) -> list[Point]:
            guided = [writer._replace(guide=guide, label=label, strength=strength) for strength in strengths]
            scores = np.concatenate([rate(each.texts(count)) if each.strength else plain for each in guided])
            probabilities = np.split(as_probabilities(scores)[:, guide.labels.index(label)], len(strengths))
            return [Point(strength, own.tolist()) for strength, own in zip(strengths, probabilities, strict=True)]

        swept = sweep(measure, all_at_once([1.0]))
        return swept.gain(swept.points[0])

    changes = {label: gain_of(label) for label in guide.labels}
    gains = {label: change.mean or 0.0 for label, change in changes.items()}
    steering = [label for label, change in changes.items() if change.is_clear_gain(_LEAST_GAIN)]
    # Of two labels, the one that the model has anyway is no reason to have a guide.
    needed = guide.labels if len(guide.labels) > 2 else [guide.labels[int(plain.mean(axis=0).argmin())]]
    is_steering = bool(set(needed) & set(steering))
    best = max(gains[label] for label in needed)
    if not is_steering and best > _LEAST_GAIN and count < _MOST_TRIAL_SAMPLES:
        return _require_steering(guide, rate, writer, _MOST_TRIAL_SAMPLES)
    require(
        is_steering,
        f"The guide does not steer, so it is not saved: in {count} fresh texts, it raised the probability of "
        f"{' or '.join(needed)} by at most {best:.2f}. Give it more texts or --samples, "
        "or try --like.",
    )
    if idle := [label for label in guide.labels if label not in steering]:
        logger.warning("The guide does not clearly steer towards %s.", ", ".join(idle))
    return gains
