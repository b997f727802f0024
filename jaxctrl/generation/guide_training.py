"""Learning a guide from labelled text, from a list of words, or from what a scorer makes of the model's own text."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.generation.api import samples_of
from jaxctrl.generation.request import prepare
from jaxctrl.models.classifier import Classifier
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.support.atomic import require_new
from jaxctrl.support.labelled import as_labelled, require_classes
from jaxctrl.support.settings import check
from jaxctrl.support.sources import exists
from jaxctrl.support.tables import simple_name
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.guide_file import Guide, write_guide
from jaxctrl.targets.guide_fitting import fitted_guide
from jaxctrl.targets.guide_label import telling_words
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.topic import Topic

Scorer = str | Callable[[str], float]
RateFn = Callable[[Sequence[str]], Float[np.ndarray, "texts labels"]]

_SHOWN_WORDS, _FEWEST_SAMPLES = 10, 20
_SAMPLING = {"length": 24, "top_k": 200, "repetition_penalty": 1.0}
_SECOND_ROUND_STRENGTH = 0.5


class GuideReport(Accuracy):
    """The cross-validated accuracy, which a list of words has none of; and each label's most telling words."""

    words: dict[str, list[str]]


def train_guide(
    data: str | Path | Sequence[str] | None,
    out: str | Path,
    *,
    labels: Sequence[str | int] | None = None,
    words: str | Path | None = None,
    scorer: Scorer | None = None,
    samples: int = 1024,
    model: ModelLike = "gpt2",
    seed: int = 0,
    on_progress: CountFn | None = None,
) -> GuideReport:
    """Learns a guide from one of `data`, `words` and `scorer`, and saves it.

    Args:
        data: A file of labelled text; or a list of texts, with their `labels`; or None.
        out: The guide's file, which must not exist yet.
        labels: For a list of texts, the class of each.
        words: A topic, a file of words, or words with commas. The guide's one label is `topic`.
        scorer: A Hugging Face classifier, as `MODEL` for all its labels or `MODEL:LABEL`. Or any function from a
            text to a number, and then the guide's one label is `high`.
        samples: How many texts the model writes for the scorer. The second half are guided by the first.
        model: The guide serves every model that has this one's tokenizer.
        seed: Decides those texts, and the folds.
        on_progress: Is told how many of those texts are written, out of how many.
    """
    check("seed", seed, int, ge=0)
    check("samples", samples, int, ge=_FEWEST_SAMPLES)
    require(
        sum(each is not None for each in (data, words, scorer)) == 1, "Give one of labelled text, words or a scorer."
    )
    require(isinstance(out, str | Path), "out is the guide's file. Call train_guide(texts, out, labels=labels).")
    require_new(Path(out))
    learn = (
        _from_scorer(scorer, samples, on_progress)
        if scorer
        else _from_words(words)
        if words
        else _from_text(data, labels)
    )
    pretrained = as_pretrained(model, backward=False)
    guide, accuracy = learn(pretrained, seed)
    require(
        np.isfinite(guide.evidence).all(), f"{pretrained.name} gives numbers that are not finite. Check its weights."
    )
    write_guide(Path(out), guide)
    telling = (telling_words(pretrained, evidence)[:_SHOWN_WORDS] for evidence in guide.evidence)
    return GuideReport(**accuracy, words=dict(zip(guide.labels, telling, strict=True)))


LearnFn = Callable[[Pretrained, int], tuple[Guide, Accuracy]]
"""What is left to do once the input has been checked, given the model and the seed."""


def _from_text(data: Any, labels: Sequence[str | int] | None) -> LearnFn:
    require(data is not None, "The words or the scorer are empty. Give some, or labelled text.")
    table, place = as_labelled(data, labels)
    classes = require_classes(table, place)
    targets = np.equal.outer(table.labels, classes).astype(np.float32)
    return lambda pretrained, seed: fitted_guide(pretrained, table.texts, targets, classes, seed)


def _from_words(words: str | Path) -> LearnFn:
    (topic,) = parse_targets({"guides": words})
    require(
        isinstance(topic, Topic), f"{words} is a guide already. Give a topic, a file of words, or words with commas."
    )

    def learn(pretrained: Pretrained, seed: int) -> tuple[Guide, Accuracy]:
        own = topic.fitted(pretrained).guide()
        evidence, bias, gain = (np.asarray(part)[None] for part in (own.evidence, own.bias, own.gain))
        guide = Guide("", evidence, bias, gain, ("topic",), pretrained.name, pretrained.vocabulary_hash)
        return guide, Accuracy.of(np.zeros(0, bool))

    return learn


def _from_scorer(scorer: Scorer, samples: int, on_progress: CountFn | None) -> LearnFn:
    labels, rate = _classifier(scorer) if isinstance(scorer, str | Path) else _function(scorer)

    def learn(pretrained: Pretrained, seed: int) -> tuple[Guide, Accuracy]:
        texts: list[str] = []

        def rated(count: int, **options: Any) -> Float[np.ndarray, "texts labels"]:
            before, size = len(texts), {"samples": count, "seed": seed + len(texts)}
            job = prepare("", {"model": pretrained, **_SAMPLING, **size, **options})
            written = samples_of(job, lambda now: on_progress(before + int(now.done), samples) if on_progress else None)
            texts.extend(text for sample in written if (text := (sample.continuation or "").strip()))
            return rate(texts[before:])

        first = rated(samples // 2, method="plain")
        require(len(texts) > 1, f"{pretrained.name} wrote nothing to score. Choose another model.")
        require(
            np.ptp(first, axis=0).any(),
            "The scorer gave every text the same score. Use more samples, or labelled text.",
        )
        with tempfile.TemporaryDirectory() as folder:
            write_guide(Path(folder, "first"), fitted_guide(pretrained, texts, _as_targets(first), labels, seed)[0])
            shares = np.array_split(np.arange(samples - samples // 2), len(labels))
            second = [
                rated(len(share), guides=f"{Path(folder, 'first')}:{label}", strength=_SECOND_ROUND_STRENGTH)
                for label, share in zip(labels, shares, strict=True)
                if len(share)
            ]
        return fitted_guide(pretrained, texts, _as_targets(np.concatenate([first, *second])), labels, seed)

    return learn


def _as_targets(scores: Float[np.ndarray, "texts labels"]) -> Float[np.ndarray, "texts labels"]:
    """Scores that are no probabilities count by their rank."""
    if scores.min() >= 0 and scores.max() <= 1:
        return scores.astype(np.float32)
    ordered = np.sort(scores[:, 0])
    below, up_to = ordered.searchsorted(scores, "left"), ordered.searchsorted(scores, "right")
    return ((below + up_to) / (2 * len(scores))).astype(np.float32)


def _classifier(spec: str | Path) -> tuple[list[str], RateFn]:
    name, _, label = (str(spec), "", "") if ":" not in str(spec) or exists(str(spec)) else str(spec).rpartition(":")
    classifier = Classifier(name)
    if label:
        classifier.check(label)

    def rate(texts: Sequence[str]) -> np.ndarray:
        if label:
            return np.array([[verdict.probability] for verdict in classifier(texts, label, lambda _: None)]).reshape(
                -1, 1
            )
        logits = classifier.logits(texts, lambda _: None)
        return np.array(
            [[each.probability for each in classifier.verdicts(logits, own)] for own in classifier.labels]
        ).T

    return [simple_name(label)] if label else classifier.labels, rate


def _function(scorer: Callable[[str], float]) -> tuple[list[str], RateFn]:
    require(
        callable(scorer), f"scorer is a classifier's name, or a function from a text to a number, not {scorer!r:.60}."
    )

    def score(text: str) -> float:
        value = np.asarray(scorer(text))
        require(
            value.shape == () and value.dtype.kind in "biuf" and np.isfinite(value),
            f"The scorer gave {value.tolist()!r:.60} for {text[:40]!r}. It must give one finite number.",
        )
        return float(value)

    return ["high"], lambda texts: np.array(list(map(score, texts))).reshape(-1, 1)
