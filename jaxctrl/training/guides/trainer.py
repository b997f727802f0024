"""Learning a guide from labelled text, from a list of words, or from what a scorer makes of the model's own text."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import require_new
from jaxctrl.io.digests import digest
from jaxctrl.io.labelled import as_labelled, class_index, require_classes
from jaxctrl.io.resuming import Contents
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.settings import Values, check
from jaxctrl.targets.accuracy import Accuracy
from jaxctrl.targets.contract import Reader, Target
from jaxctrl.targets.guides.file import Guide, write_guide
from jaxctrl.targets.guides.target import telling_words
from jaxctrl.targets.kinds import parse_guide
from jaxctrl.targets.scorers import Scorer, ScorerLike, as_scorer
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.own_texts import Writer
from jaxctrl.training.guides.progress import Progress
from jaxctrl.training.guides.recipes import Learnt, Recipes
from jaxctrl.training.guides.trials import GuideTrial
from jaxctrl.training.guides.work_folder import work_folder

logger = logging.getLogger(__name__)

_SHOWN_WORDS = 10
_FEWEST_SAMPLES = 20


class GuideReport(Accuracy):
    """The balanced accuracy of a guide's words by cross-validation, and for each label its most telling words.

    `trials` shows how each label steers each model. `gains` is, for the first model, how far the share of texts with
    each label rose. A list of words has only `words`.
    """

    words: dict[str, list[str]]
    trials: list[GuideTrial]
    gains: dict[str, float] | None = None


def train_guide(
    data: str | Path | Sequence[str] | None,
    out: str | Path,
    *,
    labels: Sequence[str | int] | None = None,
    words: str | Path | None = None,
    scorer: ScorerLike | None = None,
    avoid: str | int | None = None,
    samples: int = 1024,
    model: ModelLike | Sequence[ModelLike] = "gpt2",
    seed: int = 0,
    on_progress: CountFn | None = None,
) -> GuideReport:
    """Learns a guide from `data`, a `scorer` or `words`, and saves it if any label steers. The same call resumes.

    Args:
        data: A file of labelled text; or a list of texts, with their `labels`; or None.
        out: The guide's file, which must not exist yet.
        labels: For a list of texts, the class of each.
        words: A topic, a file of words, or words with commas. The guide's one label is `topic`.
        scorer: A Hugging Face classifier, as `MODEL` for all its labels or `MODEL:LABEL`. Or any function from a
            text to a number, and then the guide's one label is `high`. Beside `data`, it helps to rate the model's
            own texts for the labels of that.
        avoid: A label of `data`. The guide then has only that, holds its words back, and leaves other text alone.
        samples: How many texts the first model writes to learn from.
        model: One or several with the same tokenizer. Each gets a value and a vector, and any other model with that
            tokenizer goes by the words.
        seed: Decides those texts, and which lines the judge gets.
        on_progress: Is told how much of the whole work is done, out of how much.
    """
    check("seed", seed, int, ge=0)
    check("samples", samples, int, ge=_FEWEST_SAMPLES)
    is_learnt = data is not None or scorer is not None
    require(is_learnt != (words is not None), "Give labelled text, a scorer or both; or else words.")
    is_text_alone = data is not None and scorer is None
    require(avoid is None or is_text_alone, "avoid takes a label of labelled text, and no scorer or words.")
    require(isinstance(out, str | Path), "out is the guide's file. Call train_guide(texts, out, labels=labels).")
    out = Path(out)
    require_new(out)

    if words is not None:
        return _from_words(parse_guide(str(words)), out, model)
    rater = None if scorer is None else as_scorer(scorer)
    about: Values = {"scorer": Contents(digest(rater.labels, rater.digest()), "another scorer")} if rater else {}
    if data is None:
        recipe = functools.partial(Recipes.from_scorer, scorer=cast(Scorer, rater))
    else:
        table, place = as_labelled(data, labels)
        examples = Examples.of(table, require_classes(table, place))
        about |= {"texts": Contents(digest(table.texts, table.labels), "other texts"), "avoid": avoid}
        recipe = functools.partial(Recipes.from_examples, examples=examples, scorer=rater)
        if avoid is not None:
            recipe = functools.partial(Recipes.to_avoid, examples=examples, index=_index(examples, avoid))

    writers = [Writer(each, seed, is_chat=each.is_chat_model and avoid is None) for each in _loaded(model)]
    with work_folder(out, _description(writers[0], samples) | about) as folder:
        learnt = recipe(Recipes(writers, samples, folder, Progress(on_progress)))
        if avoid is None:  # What is to be avoided may be too rare for a small trial to show a fall.
            _require_steering(learnt.trials)
        return _saved(learnt, out, writers[0].pretrained)


def _loaded(given: ModelLike | Sequence[ModelLike]) -> list[Pretrained]:
    models = [as_pretrained(each) for each in (given if isinstance(given, list | tuple) else [given])]
    require(models, "Give at least one model.")
    first = models[0]
    for other in models[1:]:
        require(
            (other.vocabulary_hash, other.is_chat_model) == (first.vocabulary_hash, first.is_chat_model),
            f"{first.name} and {other.name} differ in their tokens, or only one chats. Make a guide for each.",
        )
    return list({each.fingerprint: each for each in models}.values())


def _index(examples: Examples, label: str | int) -> int:
    index = class_index(examples.labels, label)
    if index is None:
        raise JaxctrlError(f"No text has the label {label!r}. Avoid one of: {', '.join(examples.labels)}.")
    return index


def _description(writer: Writer, samples: int) -> Values:
    """Returns what decides the samples besides their source, for the check before they are resumed."""
    model = writer.pretrained
    return {
        "model": Contents(digest(model.fingerprint, model.vocabulary_hash), "another model"),
        "samples": samples,
        "seed": writer.seed,
        "chat": writer.is_chat,
    }


def _from_words(topic: Target, out: Path, model: ModelLike | Sequence[ModelLike]) -> GuideReport:
    require(topic.listed_words, f"{topic.source} is a guide already. Give a topic or a list of words.")
    pretrained = _loaded(model)[0]
    weights = cast(TokenGuide, topic.token_weights(Reader(pretrained)))
    evidence, bias, gain = (np.asarray(part)[None] for part in (weights.evidence, weights.bias, weights.gain))
    guide = Guide("", evidence, bias, gain, ("topic",), pretrained.name, pretrained.vocabulary_hash)
    return _saved(Learnt(guide, Accuracy.of(np.zeros(0, bool)), []), out, pretrained)


def _require_steering(trials: Sequence[GuideTrial]) -> None:
    """Refuses a guide that changes nothing, and names the labels that fail."""

    def named(trials: Sequence[GuideTrial]) -> str:
        return "; ".join(f"{each.label} on {each.model}, from {each.before:.0%} to {each.after:.0%}" for each in trials)

    remedy = "Give it more texts or --samples, or try --like."
    require(
        any(trial.moves for trial in trials),
        f"The guide does not steer, so it is not saved. The shares went: {named(trials)}. {remedy}",
    )
    if failed := [trial for trial in trials if not trial.steers]:
        logger.warning("The guide is saved, but these labels do not clearly steer: %s. %s", named(failed), remedy)


def _saved(learnt: Learnt, out: Path, pretrained: Pretrained) -> GuideReport:
    guide, accuracy, trials = learnt
    require(np.isfinite(guide.evidence).all(), f"{guide.model} gives numbers that are not finite. Check its weights.")
    write_guide(out, guide)
    telling = [telling_words(pretrained, evidence)[:_SHOWN_WORDS] for evidence in guide.evidence]
    gains = {trial.label: trial.after - trial.before for trial in trials[: len(guide.labels)]}
    words = dict(zip(guide.labels, telling, strict=True))
    return GuideReport(**accuracy, words=words, trials=trials, gains=gains or None)
