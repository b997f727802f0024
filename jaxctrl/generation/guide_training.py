"""Learning a guide from labelled text, from a list of words, or from what a scorer makes of the model's own text."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxctrl.errors import require
from jaxctrl.generation.api import samples_of
from jaxctrl.generation.request import prepare
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.support.atomic import require_new
from jaxctrl.support.labelled import Labelled, as_labelled, require_classes
from jaxctrl.support.settings import check
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.contract import Target
from jaxctrl.targets.guide_file import Guide, write_guide
from jaxctrl.targets.guide_fitting import fitted_guide
from jaxctrl.targets.guide_label import telling_words
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.scorers import Scorer, ScorerLike, Scores, as_probabilities, as_scorer
from jaxctrl.targets.topic import Topic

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
    scorer: ScorerLike | None = None,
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
    sources = [each for each in (data, words, scorer) if each is not None]
    require(len(sources) == 1, "Give one of labelled text, words or a scorer.")
    require(isinstance(out, str | Path), "out is the guide's file. Call train_guide(texts, out, labels=labels).")
    require_new(Path(out))
    if scorer is not None:
        learn = functools.partial(_from_scorer, as_scorer(scorer), samples, on_progress)
    elif words is not None:
        learn = functools.partial(_from_words, parse_targets({"guides": [words]})[0])
    else:
        table, place = as_labelled(sources[0], labels)  # type: ignore[arg-type]
        learn = functools.partial(_from_text, table, require_classes(table, place))
    pretrained = as_pretrained(model, backward=False)
    guide, accuracy = learn(pretrained, seed)
    is_sound = np.isfinite(guide.evidence).all()
    require(is_sound, f"{pretrained.name} gives numbers that are not finite. Check its weights.")
    write_guide(Path(out), guide)
    telling = (telling_words(pretrained, evidence)[:_SHOWN_WORDS] for evidence in guide.evidence)
    return GuideReport(**accuracy, words=dict(zip(guide.labels, telling, strict=True)))


def _from_text(table: Labelled, classes: Sequence[str], pretrained: Pretrained, seed: int) -> tuple[Guide, Accuracy]:
    targets = np.equal.outer(table.labels, classes).astype(np.float32)
    return fitted_guide(pretrained, table.texts, targets, classes, seed)


def _from_words(topic: Target, pretrained: Pretrained, seed: int) -> tuple[Guide, Accuracy]:
    require(isinstance(topic, Topic), f"{topic.source} is a guide already. Give a topic or a list of words.")
    own = topic.fitted(pretrained).guide()
    evidence, bias, gain = (np.asarray(part)[None] for part in (own.evidence, own.bias, own.gain))
    guide = Guide("", evidence, bias, gain, ("topic",), pretrained.name, pretrained.vocabulary_hash)
    return guide, Accuracy.of(np.zeros(0, bool))


def _from_scorer(
    scorer: Scorer, samples: int, on_progress: CountFn | None, pretrained: Pretrained, seed: int
) -> tuple[Guide, Accuracy]:
    texts, scores = list[str](), list[Scores]()

    def write_and_rate(count: int, **options: Any) -> None:
        before = len(texts)
        job = prepare("", {"model": pretrained, "samples": count, "seed": seed + before, **_SAMPLING, **options})
        written = samples_of(job, lambda now: on_progress(before + int(now.done), samples) if on_progress else None)
        texts.extend(text for sample in written if (text := (sample.continuation or "").strip()))
        scores.append(scorer.rate(texts[before:]))

    def fitted() -> tuple[Guide, Accuracy]:
        return fitted_guide(pretrained, texts, as_probabilities(np.concatenate(scores)), scorer.labels, seed)

    write_and_rate(samples // 2, method="plain")
    require(len(texts) > 1, f"{pretrained.name} wrote nothing to score. Choose another model.")
    differ = np.ptp(scores[0], axis=0).any()
    require(differ, "The scorer gave every text the same score. Use more samples, or labelled text.")
    with tempfile.TemporaryDirectory() as folder:
        write_guide(first := Path(folder, "first"), fitted()[0])
        counts = np.bincount(np.arange(samples - samples // 2) % len(scorer.labels))
        for label, count in zip(scorer.labels, counts, strict=False):
            write_and_rate(count, guides=f"{first}:{label}", strength=_SECOND_ROUND_STRENGTH)
    return fitted()
